// A server with every usual way to be idle. stalls MS TROUBLE...: for each line of its input it serves
// a batch of requests, and the last of them meets the next trouble for MS milliseconds. It then says
// "ready TID". At the end of its input it reports when each trouble began, and how long it took.
#include "truth.h"
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define BATCH 20
#define MAX_TROUBLES 32
// What glibc's lock word says while a thread waits.
#define CONTENDED 2

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, table = PTHREAD_MUTEX_INITIALIZER,
                       journal = PTHREAD_MUTEX_INITIALIZER, turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_request = PTHREAD_COND_INITIALIZER;
static sem_t has_job, is_held, has_result;
static int requests, served, worker_tid, backend, jobs[2], events[2], turns[2];
static int64_t length, began[MAX_TROUBLES], took[MAX_TROUBLES];
static char **troubles;
static struct sockaddr_un front = {AF_UNIX, "front.socket"}, back = {AF_UNIX, "back.socket"};

static int listen_on(struct sockaddr_un *address) {
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(address->sun_path);
    CHECK(bind(listener, (void *)address, sizeof *address) == 0 && listen(listener, 8) == 0);
    return listener;
}

static int connect_to(struct sockaddr_un *address) {
    int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(connection, (void *)address, sizeof *address) == 0);
    return connection;
}

static void *hold_table(void *unused) {
    pthread_mutex_lock(&table);
    sem_post(&is_held);
    // The time counts from when the worker wants the lock, however late that gets a CPU.
    while (__atomic_load_n(&table.__data.__lock, __ATOMIC_RELAXED) != CONTENDED) sched_yield();
    sleep_for(length);
    pthread_mutex_unlock(&table);
    return unused;
}

static void *cross_locks(void *unused) {
    pthread_mutex_lock(&table);
    sem_post(&is_held);
    sleep_for(100 * MS);
    pthread_mutex_lock(&journal);
    return unused;
}

static void *compute_result(void *nanos) {
    sleep_for((intptr_t)nanos);
    sem_post(&has_result);
    return 0;
}

FRAME void lock_table(void) { pthread_mutex_lock(&table); pthread_mutex_unlock(&table); NO_TAIL_CALL; }
FRAME void back_off(void) { sleep_for(length); NO_TAIL_CALL; }
FRAME void retry(void) { for (int64_t end = now() + length; now() < end;) sleep_for(10 * MS); }
FRAME void await_result(int64_t nanos) { pthread_detach(start(compute_result, nanos)); sem_wait(&has_result); NO_TAIL_CALL; }
FRAME void query(int64_t nanos) { CHECK(write(backend, &nanos, 8) == 8 && read(backend, &nanos, 8) == 8); }
FRAME void sync_file(int file) { fsync(file); NO_TAIL_CALL; }

FRAME void handle(const char *trouble, int number) {
    int file = -1;
    query(MS / 5);
    if (!strcmp(trouble, "deadlock")) pthread_mutex_lock(&journal), start(cross_locks, 0), sem_wait(&is_held);
    if (!strcmp(trouble, "lock")) pthread_detach(start(hold_table, 0)), sem_wait(&is_held);
    if (!strcmp(trouble, "disk") || !strcmp(trouble, "cache")) {
        static char block[32 << 20];
        CHECK((file = open(trouble, O_WRONLY | O_CREAT, 0600)) >= 0 && write(file, block, sizeof block) > 0);
    }
    began[number] = now();
    if (!strcmp(trouble, "lock") || !strcmp(trouble, "deadlock")) lock_table();
    if (!strcmp(trouble, "sleep")) back_off();
    if (!strcmp(trouble, "retries")) retry();
    if (!strcmp(trouble, "future")) await_result(length);
    if (!strcmp(trouble, "backend")) query(length);
    if (!strcmp(trouble, "disk")) sync_file(file);
    if (!strcmp(trouble, "compute")) spin_for(length);
    took[number] = now() - began[number];
}

static void *work(void *unused) {
    name_thread("worker");
    worker_tid = gettid();
    for (;;) {
        pthread_mutex_lock(&queue);
        while (served == requests) pthread_cond_wait(&has_request, &queue);
        int request = served++;
        pthread_mutex_unlock(&queue);
        handle(request % BATCH == BATCH - 1 ? troubles[request / BATCH] : "none", request / BATCH);
    }
    return unused;
}

static void *on_semaphore(void *unused) { for (;;) sem_wait(&has_job); return unused; }
static void *on_pipe(void *unused) { for (char job; read(jobs[0], &job, 1) == 1;) {} return unused; }
static void *keep_house(void *pause) { for (;;) sleep_for((intptr_t)pause); return 0; }

static void *on_epoll(void *unused) {
    int poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {0}};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, events[0], &event) == 0);
    for (char job;;)
        if (epoll_wait(poller, &event, 1, 100) == 1) CHECK(read(events[0], &job, 1) == 1);
    return unused;
}

// One waits for a connection, and the other for its next request.
static void *on_socket(void *listener) {
    int connection = accept((intptr_t)listener, 0, 0);
    for (char job; read(connection, &job, 1) == 1;) {}
    return 0;
}

// The one that has the lock waits for the next job.
static void *in_turns(void *unused) {
    for (char job;;) {
        pthread_mutex_lock(&turn);
        CHECK(read(turns[0], &job, 1) == 1);
        pthread_mutex_unlock(&turn);
    }
    return unused;
}

static void serve_queries(int listener) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int connection = accept(listener, 0, 0);
    for (int64_t nanos; read(connection, &nanos, 8) == 8; CHECK(write(connection, &nanos, 8) == 8)) sleep_for(nanos);
    _exit(0);
}

int main(int argc, char **argv) {
    length = argument(argc, argv, 1, 0) * MS;
    troubles = argv + 2;
    int listener = listen_on(&back), batches = 0;
    if (fork() == 0) serve_queries(listener);
    backend = connect_to(&back);
    listener = listen_on(&front);
    CHECK(pipe(jobs) == 0 && pipe(events) == 0 && pipe(turns) == 0);
    sem_init(&has_job, 0, 0), sem_init(&is_held, 0, 0), sem_init(&has_result, 0, 0);
    start(work, 0), start(on_pipe, 0), start(on_epoll, 0);
    start(keep_house, 10 * MS), start(keep_house, 300 * MS);
    for (int twin = 0; twin < 2; twin++) start(on_semaphore, 0), start(on_socket, listener), start(in_turns, 0);
    int client = connect_to(&front);
    report("ready", getpid());
    for (; getchar() != EOF && batches < argc - 2 && batches < MAX_TROUBLES; batches++) {
        for (int request = 0; request < BATCH; request++) {
            sleep_for(2 * MS);
            CHECK(write(jobs[1], "", 1) + write(events[1], "", 1) + write(turns[1], "", 1) + write(client, "", 1) == 4);
            sem_post(&has_job);
            pthread_mutex_lock(&queue);
            requests++;
            pthread_cond_signal(&has_request);
            pthread_mutex_unlock(&queue);
        }
        report("ready", worker_tid);
    }
    for (int batch = 0; batch < batches; batch++)
        printf("began_%d %lld\ntook_%d %lld\n", batch, (long long)began[batch], batch, (long long)took[batch]);
}
