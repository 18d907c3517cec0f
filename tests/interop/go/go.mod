module ringkeeper/interop

go 1.21

require (
	github.com/go-zookeeper/zk v1.0.4
	ringkeeper/locks v0.0.0
)

replace ringkeeper/locks => ../../../clients/go
