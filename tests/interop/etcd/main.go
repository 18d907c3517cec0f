// The contender on etcd's own mutex, for measure_handoff.py. It takes only the command time.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	client, err := clientv3.NewFromURL(os.Getenv("SERVERS"))
	check(err)
	session, err := concurrency.NewSession(client)
	check(err)
	mutex, ctx := concurrency.NewMutex(session, os.Getenv("LOCK_PATH")), context.Background()
	for count := 0; ; {
		if _, err := fmt.Scanf("time %d\n", &count); err != nil {
			return
		}
		var holds []string
		for range count {
			asked := time.Now().UnixMicro()
			check(mutex.Lock(ctx))
			granted := time.Now().UnixMicro()
			time.Sleep(time.Millisecond)
			holds = append(holds, fmt.Sprintf("%d,%d,%d", asked, granted, time.Now().UnixMicro()))
			check(mutex.Unlock(ctx))
		}
		fmt.Println(strings.Join(holds, " "))
	}
}
