// Takes a lock, and works while it holds it: go run ./example [host:port]
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/go-zookeeper/zk"

	"ringkeeper/locks"
)

func main() {
	if err := run(append(os.Args, "127.0.0.1:2181")[1]); err != nil {
		log.Fatal(err)
	}
}

func run(server string) error {
	conn, _, err := zk.Connect([]string{server}, 10*time.Second, zk.WithLogInfo(false))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	lease, err := locks.NewLock(conn, "/locks/index", zk.WorldACL(zk.PermAll)).Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	token, err := lease.Token()
	for step := 0; err == nil && step < 3; step++ {
		select {
		case <-lease.Lost():
			return fmt.Errorf("stopped at step %d, since the lock may be lost", step)
		case <-time.After(100 * time.Millisecond):
			fmt.Println("step", step, "with fencing token", token)
		}
	}
	return err
}
