// Package interop tests the servers named in $SERVERS through go-zookeeper.
package interop

import (
	"fmt"
	"os"
	"reflect"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	patience       = time.Minute
	sessionTimeout = 20 * time.Second
)

var (
	servers = strings.Split(os.Getenv("SERVERS"), ",")
	open    = zk.WorldACL(zk.PermAll)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func expectEvent(t *testing.T, watch <-chan zk.Event, kind zk.EventType, path string) {
	t.Helper()
	select {
	case event := <-watch:
		expect(t, []any{event.Type, event.Path}, []any{kind, path})
	case <-time.After(patience):
		t.Fatalf("no %v on %s", kind, path)
	}
}

// catchUp waits until the client is connected to a server that has every earlier write.
func catchUp(t *testing.T, conn *zk.Conn) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if _, err := conn.Sync("/"); err == nil {
			return
		}
	}
	t.Fatal("no connection")
}

func connect(t *testing.T) *zk.Conn {
	conn, _, err := zk.Connect(servers, sessionTimeout, zk.WithLogInfo(false))
	expect(t, err, nil)
	t.Cleanup(conn.Close)
	catchUp(t, conn)
	return conn
}

// start gives a test a client and a node of its own.
func start(t *testing.T) (*zk.Conn, string) {
	conn := connect(t)
	return conn, must(conn.Create("/"+t.Name(), nil, zk.FlagPersistent, open))
}

func TestVersionsGuardWrites(t *testing.T) {
	conn, root := start(t)
	written := must(conn.Set(root, []byte("值"), 0))
	data, stat, err := conn.Get(root)
	expect(t, []any{string(data), stat, err}, []any{"值", written, nil})
	expect(t, conn.Delete(root, 0), zk.ErrBadVersion)
	expect(t, conn.Delete(root, 1), nil)
	expect(t, conn.Delete(root, -1), zk.ErrNoNode)
}

func TestEveryKindOfNode(t *testing.T) {
	conn, root := start(t)
	must(conn.Create(root+"/e", nil, zk.FlagEphemeralSequential, open))
	must(conn.CreateContainer(root+"/container", nil, zk.FlagContainer, open))
	must(conn.CreateTTL(root+"/ttl", nil, zk.FlagTTL, open, time.Hour))
	children, stat, err := conn.Children(root)
	expect(t, err, nil)
	sort.Strings(children)
	expect(t, children, []string{"container", "e0000000000", "ttl"})
	expect(t, stat.Cversion, int32(3))
}

func TestMultiIsAllOrNothing(t *testing.T) {
	conn, root := start(t)
	create := &zk.CreateRequest{Path: root + "/a", Acl: open}
	_, err := conn.Multi(create, &zk.CheckVersionRequest{Path: root, Version: 7})
	expect(t, err, zk.ErrBadVersion)
	results := must(conn.Multi(create, &zk.SetDataRequest{Path: root + "/a"}))
	expect(t, []any{results[0].String, results[1].Stat.Version}, []any{root + "/a", int32(1)})
}

func TestClosingASessionFiresWatches(t *testing.T) {
	conn, root := start(t)
	owner := connect(t)
	_, _, created, err := conn.ExistsW(root + "/e")
	expect(t, err, nil)
	must(owner.Create(root+"/e", nil, zk.FlagEphemeral, open))
	expectEvent(t, created, zk.EventNodeCreated, root+"/e")
	_, _, children, err := conn.ChildrenW(root)
	expect(t, err, nil)
	owner.Close()
	expectEvent(t, children, zk.EventNodeChildrenChanged, root)
}

func TestLockExcludes(t *testing.T) {
	_, root := start(t)
	var holders atomic.Int32
	var clients sync.WaitGroup
	for i := 0; i < 5; i++ {
		conn := connect(t)
		clients.Add(1)
		go func() {
			defer clients.Done()
			for turn := 0; turn < 10; turn++ {
				lock := zk.NewLock(conn, root, open)
				must(0, lock.Lock())
				if holders.Add(1) != 1 {
					t.Error("two clients hold the lock")
				}
				must(conn.Set(root, nil, -1))
				holders.Add(-1)
				must(0, lock.Unlock())
			}
		}()
	}
	clients.Wait()
}

// This client sends its credentials and watches again with ordinary xids, unlike the others.
func TestSessionWatchesAndAuthOutliveACrash(t *testing.T) {
	conn, root := start(t)
	expect(t, conn.AddAuth("digest", []byte("ann:secret")), nil)
	private := zk.DigestACL(zk.PermAll, "ann", "secret")
	path := must(conn.Create(root+"/mine", nil, zk.FlagEphemeral, private))
	_, _, changed, err := conn.GetW(path)
	expect(t, err, nil)

	// The launcher answers once it has killed every server and started them again.
	fmt.Println("@crash")
	must(fmt.Scanln(new(string)))

	catchUp(t, conn)
	_, err = connect(t).Set(path, nil, 0)
	expect(t, err, zk.ErrNoAuth)
	expect(t, must(conn.Set(path, nil, 0)).EphemeralOwner, conn.SessionID())
	expectEvent(t, changed, zk.EventNodeDataChanged, path)
}

func TestRuokParser(t *testing.T) {
	for _, ok := range zk.FLWRuok(servers, patience) {
		expect(t, ok, true)
	}
}

func TestSrvrParser(t *testing.T) {
	if os.Getenv("INTEROP_SERVER") == "zookeeper" {
		t.Skip("the parser does not know the date format of ZooKeeper 3.9")
	}
	conn, root := start(t)
	zxid := must(conn.Set(root, nil, -1)).Mzxid
	modes := map[zk.Mode]int{}
	all, _ := zk.FLWSrvr(servers, patience)
	for _, stats := range all {
		expect(t, stats.Error, nil)
		expect(t, strings.HasPrefix(stats.Version, "3.9.5-"), true)
		modes[stats.Mode]++
		if stats.Server == conn.Server() {
			expect(t, int64(stats.Epoch)<<32|int64(stats.Counter) >= zxid, true)
			expect(t, stats.NodeCount > 5 && stats.Received > 0 && stats.Connections > 0, true)
		}
	}
	if len(servers) == 1 {
		expect(t, modes, map[zk.Mode]int{zk.ModeStandalone: 1})
	} else {
		expect(t, modes, map[zk.Mode]int{zk.ModeLeader: 1, zk.ModeFollower: len(servers) - 1})
	}
}

func TestConsParser(t *testing.T) {
	conn, _ := start(t)
	// The parser never reports success, since the asking connection's own line has no session.
	all, _ := zk.FLWCons([]string{conn.Server()}, patience)
	for _, client := range all[0].Clients {
		if client.SessionID == conn.SessionID() {
			expect(t, client.Timeout, int32(sessionTimeout.Milliseconds()))
			expect(t, client.Received > 0 && strings.HasPrefix(client.Addr, "127.0.0.1:"), true)
			return
		}
	}
	t.Fatalf("session %#x is not among %+v", conn.SessionID(), all[0].Clients)
}
