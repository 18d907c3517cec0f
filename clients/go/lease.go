package locks

import (
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// A Lease is one hold of a lock. Others wait until it is released, even after it is lost.
type Lease struct {
	claim   *claim
	release func() error
}

func (c *claim) hold() *Lease {
	go func() {
		defer c.lose()
		ticker := time.NewTicker(poll)
		defer ticker.Stop()
		for c.conn.State() == zk.StateHasSession {
			select {
			case <-c.lost:
				return
			case <-ticker.C:
			}
		}
	}()
	return &Lease{c, sync.OnceValue(c.release)}
}

// Token returns a fencing token, above that of every earlier holder that this one excludes.
func (l *Lease) Token() (int64, error) {
	<-l.claim.hasToken
	return l.claim.token, l.claim.tokenErr
}

// Lost is closed when the holder must stop: its connection has broken, or its node has gone.
func (l *Lease) Lost() <-chan struct{} {
	return l.claim.lost
}

// Release gives the lock up. If no server answers in time, that goes on in the background.
func (l *Lease) Release() error {
	l.claim.lose()
	done, timer := make(chan error, 1), time.NewTimer(grace)
	defer timer.Stop()
	go func() { done <- l.release() }()
	select {
	case err := <-done:
		return err
	case <-timer.C:
		return nil
	}
}
