// stuck SCENE [COUNT]: hangs in one way, and reports who is who. It ends by itself after a minute.
#include "truth.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define MAX_RING 256

static pthread_mutex_t ring[MAX_RING], table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_hold_one;
static long ring_size;

FRAME void rest(void) { sleep_for(60000 * MS); NO_TAIL_CALL; }

static void in_child(const char *name, void (*body)(void)) {
    pid_t pid = fork();
    if (pid) return report(name, pid);
    name_thread(name);
    alarm(60);
    body();
    exit(0);
}

FRAME void *take_two(void *position) {
    pthread_mutex_lock(&ring[(long)position]);
    pthread_barrier_wait(&all_hold_one);
    pthread_mutex_lock(&ring[((long)position + 1) % ring_size]);
    return NULL;
}

static void lock_ring(void) {
    pthread_barrier_init(&all_hold_one, NULL, ring_size);
    for (long position = 0; position < ring_size; position++) start(take_two, position);
    rest();
}

FRAME void *flush_table(void *unused) {
    name_thread("flusher");
    report("flusher", gettid());
    pthread_mutex_lock(&table_lock);
    return unused;
}

static void join_under_lock(void) {
    pthread_mutex_lock(&table_lock);
    pthread_join(start(flush_table, 0), NULL);
}

static pthread_mutex_t *shared;
static void hold_shared(void) { pthread_mutex_lock(shared); rest(); }

static void shared_mutex(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_init(shared, &attributes);
    in_child("holder", hold_shared);
    while (!__atomic_load_n(&shared->__data.__owner, __ATOMIC_RELAXED)) sleep_for(MS);
    pthread_mutex_lock(shared);
}

static int open_lock(void) { return open("job.lock", O_RDWR | O_CREAT, 0600); }

static void take_open_file_lock(void) {
    CHECK(fcntl(open_lock(), F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK}) == 0);
    report("locked", getpid());
    rest();
}

FRAME void poll_for_lock(void) {
    for (int file = open_lock(); flock(file, LOCK_EX | LOCK_NB);) sleep_for(20 * MS);
}

static int ends[2];
static void keep_end_unread(void) { close(ends[0]); rest(); }

static void full_socket(void) {
    static char bytes[1 << 16];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    in_child("collector", keep_end_unread);
    close(ends[1]);
    while (write(ends[0], bytes, sizeof bytes) > 0) {}
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"ring", lock_ring},       {"join", join_under_lock},
                  {"shared", shared_mutex},  {"open-file-lock", take_open_file_lock},
                  {"poll", poll_for_lock},   {"socket", full_socket}};
    alarm(60);
    ring_size = argument(argc, argv, 2, 2);
    CHECK(argc > 1 && ring_size <= MAX_RING);
    for (size_t at = 0; at < sizeof scenes / sizeof *scenes; at++)
        if (!strcmp(argv[1], scenes[at].name)) scenes[at].play();
}
