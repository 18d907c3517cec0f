/* Tests the servers named in $SERVERS through the multi-threaded C client. */
#define THREADED
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

#define OPEN (&ZOO_OPEN_ACL_UNSAFE)
#define EXPECT(got, want) expect((got), (want), #got, __LINE__)
/* Polls for up to a minute. */
#define AWAIT(got, want)                                                                           \
    for (int polls = 0; (got) != (want); polls++) {                                                \
        expect(polls < 6000, 1, "waiting for " #got, __LINE__);                                    \
        usleep(10000);                                                                             \
    }

static void expect(long long got, long long want, const char *what, int line) {
    if (got != want) {
        printf("line %d: %s gave %lld, not %lld\n", line, what, got, want);
        exit(1);
    }
}

static void record_event(zhandle_t *zk, int type, int state, const char *path, void *context) {
    if (type != ZOO_SESSION_EVENT) {
        atomic_store((atomic_int *)context, type);
    }
}

static zhandle_t *open_session(const clientid_t *session) {
    zhandle_t *zk = zookeeper_init(getenv("SERVERS"), NULL, 20000, session, NULL, 0);
    EXPECT(zk != NULL, 1);
    return zk;
}

static zhandle_t *connect_client(void) {
    zhandle_t *zk = open_session(NULL);
    AWAIT(zoo_state(zk), ZOO_CONNECTED_STATE);
    return zk;
}

static void versions_guard_writes(zhandle_t *zk) {
    struct Stat stat;
    char data[16];
    int length = sizeof data;
    EXPECT(zoo_create2(zk, "/node", NULL, -1, OPEN, ZOO_PERSISTENT, NULL, 0, &stat), ZOK);
    EXPECT(zoo_get(zk, "/node", 0, data, &length, NULL), ZOK);
    EXPECT(length, -1);
    EXPECT(zoo_set(zk, "/node", "one", 3, 0), ZOK);
    length = sizeof data;
    EXPECT(zoo_get(zk, "/node", 0, data, &length, &stat), ZOK);
    EXPECT(length == 3 && memcmp(data, "one", 3) == 0 && stat.mzxid > stat.czxid, 1);
    EXPECT(zoo_delete(zk, "/node", 0), ZBADVERSION);
    EXPECT(zoo_delete(zk, "/node", 1), ZOK);
    EXPECT(zoo_exists(zk, "/node", 0, NULL), ZNONODE);
}

static void every_kind_of_node(zhandle_t *zk) {
    char path[64];
    struct String_vector children;
    EXPECT(zoo_create(zk, "/box", "", 0, OPEN, ZOO_CONTAINER, NULL, 0), ZOK);
    EXPECT(zoo_create(zk, "/box/e", "", 0, OPEN, ZOO_EPHEMERAL_SEQUENTIAL, path, sizeof path), ZOK);
    EXPECT(strcmp(path, "/box/e0000000000"), 0);
    EXPECT(zoo_create_ttl(zk, "/box/ttl", "", 0, OPEN, ZOO_PERSISTENT_WITH_TTL, 1, NULL, 0), ZOK);
    AWAIT(zoo_exists(zk, "/box/ttl", 0, NULL), ZNONODE);
    EXPECT(zoo_get_children(zk, "/box", 0, &children), ZOK);
    EXPECT(children.count == 1 && strcmp(children.data[0], "e0000000000") == 0, 1);
    deallocate_String_vector(&children);
    EXPECT(zoo_delete(zk, path, -1), ZOK);
    AWAIT(zoo_exists(zk, "/box", 0, NULL), ZNONODE);
}

static void multi_is_all_or_nothing(zhandle_t *zk) {
    char path[64];
    struct Stat stat;
    zoo_op_t operations[3];
    zoo_op_result_t results[3];
    zoo_create_op_init(&operations[0], "/multi", "", 0, OPEN, ZOO_PERSISTENT, path, sizeof path);
    zoo_check_op_init(&operations[1], "/multi", 7);
    zoo_set_op_init(&operations[2], "/multi", "two", 3, 0, &stat);
    EXPECT(zoo_multi(zk, 3, operations, results), ZBADVERSION);
    EXPECT(results[2].err, ZRUNTIMEINCONSISTENCY);
    zoo_check_op_init(&operations[1], "/multi", 0);
    EXPECT(zoo_multi(zk, 3, operations, results), ZOK);
    EXPECT(strcmp(path, "/multi") == 0 && stat.version == 1, 1);
}

static void closed_session_fires_watches_and_is_expired(zhandle_t *zk) {
    static atomic_int event;
    zhandle_t *owner = connect_client();
    const clientid_t session = *zoo_client_id(owner);
    EXPECT(zoo_wexists(zk, "/owned", record_event, &event, NULL), ZNONODE);
    EXPECT(zoo_create(owner, "/owned", "", 0, OPEN, ZOO_EPHEMERAL, NULL, 0), ZOK);
    AWAIT(event, ZOO_CREATED_EVENT);
    EXPECT(zoo_wexists(zk, "/owned", record_event, &event, NULL), ZOK);
    zookeeper_close(owner);
    AWAIT(event, ZOO_DELETED_EVENT);
    zhandle_t *late = open_session(&session);
    AWAIT(zoo_state(late), ZOO_EXPIRED_SESSION_STATE);
    zookeeper_close(late);
}

static void session_watches_and_auth_outlive_a_crash(zhandle_t *zk) {
    static atomic_int event;
    char answer[16];
    EXPECT(zoo_add_auth(zk, "digest", "ann:secret", 10, NULL, NULL), ZOK);
    EXPECT(zoo_create(zk, "/mine", "", 0, &ZOO_CREATOR_ALL_ACL, ZOO_EPHEMERAL, NULL, 0), ZOK);
    EXPECT(zoo_wexists(zk, "/mine", record_event, &event, NULL), ZOK);

    /* The launcher answers once it has killed every server and started them again. */
    puts("@crash");
    fflush(stdout);
    EXPECT(fgets(answer, sizeof answer, stdin) != NULL, 1);

    AWAIT(zoo_exists(zk, "/mine", 0, NULL), ZOK);
    zhandle_t *other = connect_client();
    EXPECT(zoo_set(other, "/mine", "", 0, 0), ZNOAUTH);
    zookeeper_close(other);
    EXPECT(zoo_set(zk, "/mine", "", 0, 0), ZOK);
    AWAIT(event, ZOO_CHANGED_EVENT);
}

int main(void) {
    zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
    zhandle_t *zk = connect_client();
    versions_guard_writes(zk);
    every_kind_of_node(zk);
    multi_is_all_or_nothing(zk);
    closed_session_fires_watches_and_is_expired(zk);
    session_watches_and_auth_outlive_a_crash(zk);
    return zookeeper_close(zk) != ZOK;
}
