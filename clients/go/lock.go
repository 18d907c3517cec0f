// Package locks has locks for go-zookeeper that Ringkeeper hands over without waiting for its disk.
// On ZooKeeper they use the stock recipe.
//
// They exclude the locks of go-zookeeper, Curator and kazoo on the same path, and those exclude them.
package locks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-zookeeper/zk"
)

// grace is how long a call waits for its nodes to be deleted, before it leaves that to a goroutine.
const grace = 2 * time.Second

// ErrBusy is the error of TryAcquire for a lock that another holds or waits for.
var ErrBusy = errors.New("locks: the lock is busy")

// A Lock is granted in order of arrival, and is not re-entrant. Goroutines may share it.
type Lock struct {
	// Label is what rkcli locks shows as the owner. It starts as the host and the process.
	Label string

	conn    *zk.Conn
	path    string
	acl     []zk.ACL
	markers []string
}

// NewLock returns an exclusive lock, which is also the writers' side of NewReadLock's.
// Its path is created when needed.
func NewLock(conn *zk.Conn, path string, acl []zk.ACL) *Lock {
	return newLock(conn, path, acl, "lock-", "also-__WRIT__", "also-__lock__")
}

// NewReadLock returns a lock that readers hold together. It waits only for earlier writers.
func NewReadLock(conn *zk.Conn, path string, acl []zk.ACL) *Lock {
	return newLock(conn, path, acl, "__READ__", "also-read-lock-", "also-read-__lock__")
}

func newLock(conn *zk.Conn, path string, acl []zk.ACL, markers ...string) *Lock {
	// A label without the host is still of use.
	host, _ := os.Hostname()
	return &Lock{fmt.Sprintf("%s pid %d", host, os.Getpid()), conn, path, acl, markers}
}

// Acquire waits for the lock. If ctx ends first, it leaves the line and returns ctx.Err().
func (l *Lock) Acquire(ctx context.Context) (*Lease, error) {
	return l.acquire(ctx, true)
}

// TryAcquire takes the lock if that needs no wait, and otherwise returns ErrBusy.
func (l *Lock) TryAcquire(ctx context.Context) (*Lease, error) {
	return l.acquire(ctx, false)
}

// go-zookeeper's calls cannot be cancelled, so they are made by a goroutine that may outlast ctx.
func (l *Lock) acquire(ctx context.Context, waits bool) (*Lease, error) {
	var lease *Lease
	done := make(chan error, 1)
	go func() {
		var err error
		lease, err = l.contend(ctx, waits)
		done <- err
	}()
	select {
	case err := <-done:
		return lease, err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return lease, err
	case <-time.After(grace):
		go func() {
			if <-done == nil {
				_ = lease.Release()
			}
		}()
		return nil, ctx.Err()
	}
}

func (l *Lock) contend(ctx context.Context, waits bool) (*Lease, error) {
	for ctx.Err() == nil {
		claim := newClaim(l)
		err := claim.contend(ctx, waits)
		if err == nil {
			return claim.hold(), nil
		}
		if failure := claim.discard(); failure != nil {
			return nil, errors.Join(err, failure)
		}
		if errors.Is(err, zk.ErrNoNode) {
			err = l.makePath()
		}
		if err != nil && !errors.Is(err, errRemoved) && !mayRetry(l.conn, err) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// makePath makes containers, which the server removes when the lock is idle.
func (l *Lock) makePath() error {
	for end := 2; end <= len(l.path); end++ {
		if end < len(l.path) && l.path[end] != '/' {
			continue
		}
		// One that is there may be closed to us.
		exists, _, err := l.conn.Exists(l.path[:end])
		if err == nil && !exists {
			_, err = l.conn.CreateContainer(l.path[:end], nil, zk.FlagContainer, l.acl)
		}
		isForbidden := errors.Is(err, zk.ErrNoAuth)
		if err != nil && !errors.Is(err, zk.ErrNodeExists) && (!isForbidden || end == len(l.path)) {
			return err
		}
	}
	return nil
}
