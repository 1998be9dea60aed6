// One planted trouble, or its healthy twin: the same threads and calls without the cause.
//
//   troubles KIND 1|0
//
// It prints the tids `victim` and `culprit`, and the `cost` by the victim's own clock.
#include "truth.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

pthread_mutex_t stock_lock, orders_lock, prices_lock;
static int is_ill;
static volatile int is_over;
static sem_t never;

#define THREAD(function) FRAME static void *function(void *argument)
#define TIMED(statement) ({ int64_t began = now(); statement; now() - began; })

static void become(const char *name, const char *role) {
    name_thread(name);
    if (role) report(role, gettid());
}

static void become_numbered(const char *pool, void *number) {
    char name[16];
    snprintf(name, sizeof name, "%s-%d", pool, (int)(intptr_t)number);
    name_thread(name);
}

static void run_all(void *(*body)(void *), int count) {
    pthread_t threads[count];
    for (int at = 0; at < count; at++) threads[at] = start(body, at);
    for (int at = 0; at < count; at++) pthread_join(threads[at], 0);
}

THREAD(park) {
    become_numbered("parked", argument);
    sem_wait(&never);
    return 0;
}

FRAME static void take(pthread_mutex_t *lock) { pthread_mutex_lock(lock); NO_TAIL_CALL; }
FRAME static void planted_sleep(int64_t nanos) { sleep_for(nanos); NO_TAIL_CALL; }
FRAME static void planted_spin(int64_t nanos) { spin_for(nanos); NO_TAIL_CALL; }

static pthread_barrier_t barrier;

THREAD(take_two) {
    static const char *names[] = {"picker", "biller", "pricer"};
    pthread_mutex_t *locks[] = {&stock_lock, &orders_lock, &prices_lock};
    intptr_t own = (intptr_t)argument;
    become(names[own], names[own]);
    take(locks[own]);
    if (!is_ill) pthread_mutex_unlock(locks[own]);
    pthread_barrier_wait(&barrier);
    take(locks[(own + 1) % 3]);
    pthread_mutex_unlock(locks[(own + 1) % 3]);
    return park(argument);
}

THREAD(queue_up) {
    become("customer", "victim");
    sleep_for(100 * MS);
    take(&stock_lock);
    pthread_mutex_unlock(&stock_lock);
    return park(argument);
}

static void deadlock(void) {
    pthread_barrier_init(&barrier, 0, 3);
    for (int at = 0; at < 3; at++) start(take_two, at);
    start(queue_up, 0);
    report("cost", TIMED(sleep_for(900 * MS)));
}

FRAME static void read_dead_pipe(void) {
    int ends[2];
    CHECK(pipe(ends) == 0 && read(ends[0], ends, 1) == 1);
}

THREAD(hold_for_good) {
    become("importer", "culprit");
    take(&stock_lock);
    if (!is_ill) pthread_mutex_unlock(&stock_lock);
    read_dead_pipe();
    return argument;
}

static void hang(void) {
    start(hold_for_good, 0);
    start(queue_up, 0);
    report("cost", TIMED(sleep_for(1100 * MS)) - 100 * MS);
}

THREAD(sell) {
    become("seller", "victim");
    int64_t cost = 0;
    while (!is_over) {
        cost += TIMED(take(&stock_lock));
        pthread_mutex_unlock(&stock_lock);
        sleep_for(2 * MS);
    }
    report("cost", cost);
    return argument;
}

static void lock(void) {
    for (int at = 0; at < 200; at++) start(park, at);
    pthread_t seller = start(sell, 0);
    become("restocker", "culprit");
    for (int round = 0; round < 4; round++) {
        sleep_for(50 * MS);
        take(&stock_lock);
        if (is_ill) planted_sleep(100 * MS);
        pthread_mutex_unlock(&stock_lock);
        if (!is_ill) planted_sleep(100 * MS);
    }
    is_over = 1;
    pthread_join(seller, 0);
}

THREAD(crunch) {
    become("batch_job", "culprit");
    pin(!is_ill);
    while (!is_over) planted_spin(MS);
    return argument;
}

static void cpu_contention(void) {
    pin(0);
    become("service", "victim");
    pthread_t rival = start(crunch, 0);
    int64_t before = run_queue_time();
    for (int round = 0; round < 20; round++) spin_for(20 * MS), sleep_for(MS);
    report("cost", run_queue_time() - before);
    is_over = 1;
    pthread_join(rival, 0);
}

// Two connected ends over loopback TCP.
static void connect_ends(int *client, int *server) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    *client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(*client, (void *)&address, size) == 0);
    *server = accept(listener, 0, 0);
    close(listener);
}

FRAME static void ask(int server) {
    char byte = 0;
    CHECK(write(server, &byte, 1) == 1 && read(server, &byte, 1) == 1);
}

// Starts a server in a process of its own. It passes requests on to `next`, unless that is -1.
static int start_tier(const char *name, int next) {
    int client, server;
    connect_ends(&client, &server);
    if (fork() != 0) return close(server), client;
    close(client);
    become(name, next < 0 ? "culprit" : 0);
    char byte;
    for (int round = 1; read(server, &byte, 1) == 1; round++) {
        if (next >= 0) ask(next);
        else if (is_ill && round % 40 == 20) planted_sleep(150 * MS);
        else sleep_for(MS);
        CHECK(write(server, &byte, 1) == 1);
    }
    exit(0);
}

static void stall(void) {
    int server = start_tier("api", start_tier("store", -1));
    become("front", "victim");
    int64_t cost = 0;
    for (int round = 1; round <= 120; round++) {
        int64_t took = TIMED(ask(server));
        if (round % 40 == 20) cost += took;
        sleep_for(2 * MS);
    }
    report("cost", cost);
}

static void run_loop(void (*handler)(int64_t)) {
    become("loop", "victim");
    report("culprit", gettid());
    int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct epoll_event event = {EPOLLIN};
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, 10 * MS}, {0, 10 * MS}}, 0) == 0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event) == 0);
    for (int64_t round = 0, ticks; round < 60; round++) {
        CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && read(timer, &ticks, sizeof ticks) > 0);
        if (round == 30) report("cost", TIMED(handler(is_ill ? 300 * MS : MS)));
    }
}

static void event_loop(void) { run_loop(planted_sleep); }
static void busy_loop(void) { run_loop(planted_spin); }

FRAME static void save(int file) {
    static char block[1 << 18];
    CHECK(pwrite(file, block, sizeof block, 0) == sizeof block);
    if (is_ill) CHECK(fsync(file) == 0);
    else sleep_for(2 * MS);
}

// The time that the statement spends neither running nor on a run queue.
#define BLOCKED(statement) ({ \
    int64_t before = off_cpu_clock() - run_queue_time(); \
    statement; \
    off_cpu_clock() - run_queue_time() - before; })

static void disk(void) {
    become("saver", "victim");
    int file = open("journal", O_WRONLY | O_CREAT, 0600);
    int64_t cost = 0;
    while (cost < 400 * MS) cost += BLOCKED(for (int at = 0; at < 20; at++) save(file));
    report("cost", cost);
}

enum { TABLE_BYTES = 4 << 20 };

FRAME static void look_up(volatile char *table) {
    for (int at = 0; at < TABLE_BYTES; at += 4096) (void)table[at];
}

// `table` must be on disk, and at least TABLE_BYTES long.
static void memory(void) {
    become("reader", "victim");
    int file = open("table", O_RDONLY);
    int64_t cost = 0;
    for (int round = 0; is_ill ? cost < 400 * MS : round < 50; round++) {
        if (is_ill) posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        char *table = mmap(0, TABLE_BYTES, PROT_READ, MAP_SHARED, file, 0);
        CHECK(table != MAP_FAILED && madvise(table, TABLE_BYTES, MADV_RANDOM) == 0);
        cost += BLOCKED(look_up(table));
        munmap(table, TABLE_BYTES);
    }
    report("cost", cost);
}

static sem_t connections;

FRAME static void borrow_connection(void) { sem_wait(&connections); NO_TAIL_CALL; }

THREAD(use_connections) {
    become_numbered("handler", argument);
    if (!argument) report("victim", gettid());
    for (int round = 0; round < 10; round++) {
        borrow_connection();
        planted_sleep(20 * MS);
        sem_post(&connections);
        sleep_for(MS);
    }
    return 0;
}

static void pool_exhausted(void) {
    sem_init(&connections, 0, is_ill ? 2 : 8);
    report("cost", TIMED(run_all(use_connections, 8)));
}

THREAD(work_in_phases) {
    become_numbered("stage", argument);
    for (int round = 0; round < 20; round++) {
        sleep_for((1 + (round + (intptr_t)argument) % 4 * 5) * MS);
        pthread_barrier_wait(&barrier);
    }
    return 0;
}

static sem_t jobs;

THREAD(consume) {
    become_numbered("consumer", argument);
    while (sem_wait(&jobs) == 0 && !is_over) spin_for(MS / 4);
    return 0;
}

// Long waits that nobody suffers from: a barrier, workers between bursts of jobs, and a parent.
static void at_ease(void) {
    pthread_barrier_init(&barrier, 0, 4);
    run_all(work_in_phases, 4);
    for (int at = 0; at < 4; at++) start(consume, at);
    for (int job = 1; job <= 90; job++) sem_post(&jobs), sleep_for(job % 30 ? 2 * MS : 200 * MS);
    if (fork() == 0) sleep_for(300 * MS), _exit(0);
    wait(0);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*play)(void);
    } kinds[] = {{"deadlock", deadlock}, {"hang", hang}, {"lock", lock}, {"cpu-contention", cpu_contention},
        {"stall", stall}, {"event-loop", event_loop}, {"busy-loop", busy_loop}, {"disk", disk}, {"memory", memory},
        {"pool-exhausted", pool_exhausted}, {"at-ease", at_ease}};
    CHECK(argc == 3);
    is_ill = atoi(argv[2]);
    for (size_t at = 0; at < sizeof kinds / sizeof *kinds; at++)
        if (strcmp(argv[1], kinds[at].name) == 0) return kinds[at].play(), 0;
    return 2;
}
