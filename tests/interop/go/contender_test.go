package interop

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/go-zookeeper/zk"
)

// TestMain makes this program a contender for test_mixed_locks.py if $LOCK_PATH is set. Its lines
// of input then take and release the lock in turn.
func TestMain(m *testing.M) {
	path := os.Getenv("LOCK_PATH")
	if path == "" {
		os.Exit(m.Run())
	}
	conn, _, err := zk.Connect(servers, sessionTimeout, zk.WithLogInfo(false))
	must(0, err)
	defer conn.Close()
	lock := zk.NewLock(conn, path, open)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		must(0, lock.Lock())
		fmt.Println("holding")
		input.Scan()
		must(0, lock.Unlock())
	}
}
