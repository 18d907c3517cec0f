package locks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// probe exists only on a server that knows granted.
	probe = "/lock-9999999999/granted"
	// go-zookeeper tells only its owner of a broken connection, so its state is read this often.
	poll = 50 * time.Millisecond
)

var (
	contender  = regexp.MustCompile(`(lock-|latch-|__READ__|__WRIT__|__lock__|__rlock__)\d{10}$`)
	reader     = regexp.MustCompile(`(also-read-lock-|also-read-__lock__|__READ__|__rlock__)\d{10}$`)
	errRemoved = errors.New("locks: its node has gone")
)

// A claim is one place in a lock's line: a node for each library's kind of name.
type claim struct {
	*Lock
	id        string
	nodes     []string
	hasGrants bool

	lost     chan struct{}
	lose     func()
	token    int64
	tokenErr error
	hasToken chan struct{}
}

// A look is a lock's children, and whether their server knows granted.
type look struct {
	children  []string
	hasGrants bool
	err       error
}

func newClaim(lock *Lock) *claim {
	var random [16]byte
	if _, err := rand.Read(random[:]); err != nil {
		panic(err)
	}
	lost, id := make(chan struct{}), fmt.Sprintf("_c_%x-", random)
	lose := sync.OnceFunc(func() { close(lost) })
	return &claim{Lock: lock, id: id, lost: lost, lose: lose, hasToken: make(chan struct{})}
}

// mayRetry says, after a pause, whether err came from a connection that will be made again.
func mayRetry(conn *zk.Conn, err error) bool {
	var network net.Error
	causes := []error{zk.ErrConnectionClosed, zk.ErrNoServer, zk.ErrSessionExpired, zk.ErrSessionMoved}
	isBroken := errors.As(err, &network) && !errors.Is(err, context.DeadlineExceeded)
	if !isBroken && !slices.Contains(causes, err) {
		return false
	}
	// Only a Conn that has been closed stays in this state.
	for looks := 0; looks < 5; looks++ {
		if time.Sleep(poll); conn.State() != zk.StateDisconnected {
			return true
		}
	}
	return false
}

func number(name string) string {
	return name[len(name)-10:]
}

func (c *claim) look() (found look) {
	probed := make(chan look, 1)
	go func() {
		exists, _, err := c.conn.Exists(probe)
		probed <- look{hasGrants: exists, err: err}
	}()
	children, _, err := c.conn.Children(c.path)
	if found = <-probed; err != nil {
		found.err = err
	}
	found.children = children
	return found
}

// join makes the nodes, and lists the line in the same round trip.
func (c *claim) join() (look, error) {
	var creates []any
	for _, marker := range c.markers {
		node, flags := path.Join(c.path, c.id+marker), int32(zk.FlagEphemeralSequential)
		creates = append(creates, &zk.CreateRequest{Path: node, Data: []byte(c.Label), Acl: c.acl, Flags: flags})
	}
	isOwn := func(name string) bool { return strings.HasPrefix(name, c.id) }
	looked := make(chan look, 1)
	go func() {
		found := c.look()
		// Nothing orders two goroutines' requests, so that one may have gone first.
		if found.err == nil && !slices.ContainsFunc(found.children, isOwn) {
			found = c.look()
		}
		looked <- found
	}()
	results, err := c.conn.Multi(creates...)
	if err != nil {
		return look{}, err
	}
	for _, result := range results {
		c.nodes = append(c.nodes, path.Base(result.String))
	}
	if last, _ := strconv.ParseInt(number(c.nodes[len(c.nodes)-1]), 10, 64); last >= math.MaxInt32 {
		return look{}, fmt.Errorf("locks: %s has used up its numbers; delete it while it is idle", c.path)
	}
	go c.watchOwn()
	return <-looked, nil
}

// watchOwn fetches the fencing token, and returns when the node or its session has gone.
func (c *claim) watchOwn() {
	defer c.lose()
	for isFirst := true; ; {
		_, stat, events, err := c.conn.GetW(path.Join(c.path, c.nodes[0]))
		if mayRetry(c.conn, err) {
			continue
		}
		if isFirst {
			if isFirst, c.tokenErr = false, err; err == nil {
				c.token = stat.Czxid
			}
			close(c.hasToken)
		}
		if err != nil || (<-events).Type != zk.EventNodeDataChanged {
			return
		}
	}
}

// contend joins the line, and waits for its turn.
func (c *claim) contend(ctx context.Context, waits bool) error {
	found, err := c.join()
	if err != nil {
		return err
	}
	for ; ; found = c.look() {
		isGranted, err := c.awaitTurn(ctx, found, waits)
		if isGranted || (err != nil && !mayRetry(c.conn, err)) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// blocker returns the nearest node that this claim must wait for, if any.
func (c *claim) blocker(children []string) (nearest string) {
	own, shares := number(c.nodes[0]), reader.MatchString(c.nodes[0])
	for _, name := range children {
		isNearer := len(name) > 10 && number(name) < own && (nearest == "" || number(name) > number(nearest))
		if isNearer && contender.MatchString(name) && !(shares && reader.MatchString(name)) {
			nearest = name
		}
	}
	return nearest
}

// awaitTurn returns false and no error if it must look at the line again.
func (c *claim) awaitTurn(ctx context.Context, found look, waits bool) (isGranted bool, err error) {
	if found.err != nil {
		return false, found.err
	}
	if slices.ContainsFunc(c.nodes, func(own string) bool { return !slices.Contains(found.children, own) }) {
		return false, errRemoved
	}
	c.hasGrants = found.hasGrants
	var events <-chan zk.Event
	switch blocker := c.blocker(found.children); {
	case blocker == "":
		return true, nil
	case !waits:
		return false, ErrBusy
	case c.hasGrants:
		isGranted, _, events, err = c.conn.ExistsW(path.Join(c.path, c.nodes[0], "granted"))
	default:
		if _, _, events, err = c.conn.GetW(path.Join(c.path, blocker)); errors.Is(err, zk.ErrNoNode) {
			return false, nil
		}
	}
	if isGranted || err != nil {
		return isGranted, err
	}
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	// The next server may be one that does not know granted.
	for server := c.conn.Server(); c.conn.State() == zk.StateHasSession && c.conn.Server() == server; {
		select {
		case event := <-events:
			return event.Type == zk.EventNodeCreated, nil
		case <-ctx.Done():
			return false, ctx.Err()
		case <-ticker.C:
		}
	}
	return false, nil
}

// release deletes the nodes. The next in line is told as the requests for granted arrive.
func (c *claim) release() error {
	var err error
	if c.hasGrants {
		answers := make(chan error, len(c.nodes))
		for _, name := range c.nodes {
			go func(node string) { answers <- c.conn.Delete(node+"/granted", -1) }(path.Join(c.path, name))
		}
		for range c.nodes {
			err = errors.Join(err, <-answers)
		}
	} else {
		err = c.delete(c.nodes)
	}
	if err != nil {
		return c.discard()
	}
	return nil
}

func (c *claim) delete(names []string) error {
	var deletes []any
	for _, name := range names {
		deletes = append(deletes, &zk.DeleteRequest{Path: path.Join(c.path, name), Version: -1})
	}
	_, err := c.conn.Multi(deletes...)
	return err
}

// discard finds the nodes by their names, since a reply may have been lost, and deletes them.
func (c *claim) discard() error {
	for {
		var left []string
		// A new connection may be to a server that has not applied the create yet.
		_, err := c.conn.Sync(c.path)
		if err == nil {
			left, _, err = c.conn.Children(c.path)
		}
		left = slices.DeleteFunc(left, func(name string) bool { return !strings.HasPrefix(name, c.id) })
		if len(left) == 0 && (err == nil || errors.Is(err, zk.ErrNoNode)) {
			return nil
		}
		if err == nil {
			err = c.delete(left)
		}
		if err != nil && !errors.Is(err, zk.ErrNoNode) && !mayRetry(c.conn, err) {
			return err
		}
	}
}
