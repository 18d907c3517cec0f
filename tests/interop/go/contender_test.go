package interop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"ringkeeper/locks"
)

// TestMain makes this program a contender if $LOCK_PATH is set. contenders.py describes its commands.
func TestMain(m *testing.M) {
	path := os.Getenv("LOCK_PATH")
	if path == "" {
		os.Exit(m.Run())
	}
	conn, _, err := zk.Connect(servers, sessionTimeout, zk.WithLogInfo(false))
	must(0, err)
	defer conn.Close()
	c := contender{ours: locks.NewLock(conn, path, open)}
	if os.Args[2] == "stock" {
		c.stock = zk.NewLock(conn, path, open)
	} else if os.Args[1] == "read" {
		c.ours = locks.NewReadLock(conn, path, open)
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text() + " -1")
		fmt.Println(c.obey(words[0], must(strconv.Atoi(words[1]))))
	}
}

type contender struct {
	stock *zk.Lock
	ours  *locks.Lock
	lease *locks.Lease
}

func (c *contender) take(ctx context.Context) string {
	var err error
	if c.stock != nil {
		err = c.stock.Lock()
	} else {
		c.lease, err = c.ours.Acquire(ctx)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	return must("holding", err)
}

func (c *contender) release() string {
	if c.stock != nil {
		return must("released", c.stock.Unlock())
	}
	return must("released", c.lease.Release())
}

func (c *contender) obey(command string, number int) any {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	delay := time.Duration(number) * time.Millisecond
	switch command {
	case "take":
		if number == 0 {
			lease, err := c.ours.TryAcquire(ctx)
			if c.lease = lease; errors.Is(err, locks.ErrBusy) {
				return "timeout"
			}
			return must("holding", err)
		} else if number > 0 {
			ctx, cancel = context.WithTimeout(ctx, delay)
			defer cancel()
		}
		return c.take(ctx)
	case "cancel":
		time.AfterFunc(delay, cancel)
		return c.take(ctx)
	case "token":
		return must(c.lease.Token())
	case "lost":
		<-c.lease.Lost()
		return "lost"
	case "count":
		for counter := os.Getenv("COUNTER"); number > 0; number-- {
			c.take(ctx)
			before := must(os.ReadFile(counter))
			time.Sleep(5 * time.Millisecond)
			must(0, os.WriteFile(counter, fmt.Appendln(before, must(c.lease.Token())), 0o600))
			c.release()
		}
		return "counted"
	case "time":
		var holds []string
		for ; number > 0; number-- {
			asked := time.Now().UnixMicro()
			c.take(ctx)
			granted := time.Now().UnixMicro()
			time.Sleep(time.Millisecond)
			holds = append(holds, fmt.Sprintf("%d,%d,%d", asked, granted, time.Now().UnixMicro()))
			c.release()
		}
		return strings.Join(holds, " ")
	}
	return c.release()
}
