// A thread for each kind of lock waits while another holds it, and so do threads on futexes that
// have no owner. Each prints its tid under its name.
//
//   locks         does so for 600 ms; then the mutex `relayed` changes hands
//   locks hang    does so until its input ends
#include "truth.h"
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/syscall.h>

pthread_mutex_t plain, relayed, recursive, robust, inheriting, *on_heap;
struct {
    long before;
    pthread_mutex_t lock;
} timed;
pthread_rwlock_t written, shared_by_readers;
static pthread_mutex_t guard;
static pthread_cond_t condition;
static sem_t semaphore, started;
static int is_over, files[2];
// Rust's mutex in front of data that looks like the rest of glibc's, and glibc's with a stranger's id.
static _Alignas(8) uint32_t rust_like[10] = {2, 0, 0, 1}, foreign[10] = {2, 0, 0, 1};

// The id that the process's parent namespace has for this thread.
static void introduce(const char *name) {
    char path[64] = {0};
    CHECK(readlink("/proc/thread-self", path, sizeof path - 1) > 0);
    name_thread(name);
    report(name, atoi(strrchr(path, '/') + 1));
}

static void pass(pthread_mutex_t *mutex) {
    CHECK(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
}

static const char *names[] = {"plain", "recursive", "robust", "inheriting", "on_heap", "timed", "reader", "writer",
    "flock", "fcntl", "after_readers", "condition", "semaphore", "rust_like", "foreign", "relay", "last_in_line"};
enum { WAITERS = sizeof names / sizeof *names };

FRAME void *wait_for(void *kind) {
    introduce(names[(intptr_t)kind]);
    sem_post(&started);
    switch ((intptr_t)kind) {
    case 0: pass(&plain); break;
    case 1: pass(&recursive); break;
    case 2: pass(&robust); break;
    case 3: pass(&inheriting); break;
    case 4: pass(on_heap); break;
    case 5:
        CHECK(pthread_mutex_timedlock(&timed.lock, &(struct timespec){time(0) + 1000}) == 0);
        break;
    case 6: CHECK(pthread_rwlock_rdlock(&written) == 0 && pthread_rwlock_unlock(&written) == 0); break;
    case 7: CHECK(pthread_rwlock_wrlock(&written) == 0 && pthread_rwlock_unlock(&written) == 0); break;
    case 8: CHECK(flock(files[0], LOCK_EX) == 0); break;
    case 9: CHECK(fcntl(files[1], F_SETLKW, &(struct flock){F_WRLCK}) == 0); break;
    case 10: CHECK(pthread_rwlock_wrlock(&shared_by_readers) == 0); break;
    case 11:
        pthread_mutex_lock(&guard);
        while (!is_over) pthread_cond_wait(&condition, &guard);
        pthread_mutex_unlock(&guard);
        break;
    case 12: sem_wait(&semaphore); break;
    case 13: syscall(SYS_futex, rust_like, FUTEX_WAIT_BITSET_PRIVATE, 2, 0, 0, -1); break;
    case 14: syscall(SYS_futex, foreign, FUTEX_WAIT_PRIVATE, 2, 0); break;
    default:
        pthread_mutex_lock(&relayed);
        if ((intptr_t)kind == 15) sleep_for(700 * MS);
        pthread_mutex_unlock(&relayed);
    }
    return 0;
}

static void open_files(void) {
    files[0] = open("one.lock", O_RDWR | O_CREAT, 0600), files[1] = open("other.lock", O_RDWR | O_CREAT, 0600);
}

static pid_t lock_files(void) {
    int done[2];
    CHECK(pipe(done) == 0);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        open_files();
        CHECK(flock(files[0], LOCK_EX) == 0 && fcntl(files[1], F_SETLK, &(struct flock){F_WRLCK}) == 0);
        introduce("locker");
        CHECK(write(done[1], "", 1) == 1);
        pause();
    }
    CHECK(read(done[0], &(char){0}, 1) == 1);
    open_files();
    return child;
}

static void make(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    CHECK(set(&attributes, value) == 0 && pthread_mutex_init(mutex, &attributes) == 0);
}

int main(int argc, char **argv) {
    introduce("holder");
    pid_t locker = lock_files();
    make(&recursive, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
    make(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
    make(&inheriting, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
    on_heap = calloc(1, sizeof *on_heap);
    pthread_mutex_t *mutexes[] = {&plain, &recursive, &robust, &inheriting, on_heap, &timed.lock, &relayed};
    for (int at = 0; at < 7; at++) pthread_mutex_lock(mutexes[at]);
    pthread_rwlock_wrlock(&written);
    pthread_rwlock_rdlock(&shared_by_readers);
    rust_like[2] = getpid(), foreign[2] = locker;
    report("plain_address", (intptr_t)&plain);
    report("timed_address", (intptr_t)&timed.lock);
    report("heap_address", (intptr_t)on_heap);

    pthread_t threads[WAITERS];
    for (int kind = 0; kind < WAITERS; kind++) {
        threads[kind] = start(wait_for, kind);
        sem_wait(&started);
        sleep_for(kind == 15 ? 50 * MS : 2 * MS);
    }
    if (argc > 1) {
        FILE *ready = fopen("hung", "w");
        CHECK(ready && fclose(ready) == 0);
        return getchar(), 0;
    }
    sleep_for(600 * MS);
    for (int at = 0; at < 7; at++) pthread_mutex_unlock(mutexes[at]);
    pthread_rwlock_unlock(&written);
    pthread_rwlock_unlock(&shared_by_readers);
    kill(locker, SIGKILL);
    pthread_mutex_lock(&guard);
    is_over = 1;
    pthread_cond_signal(&condition);
    pthread_mutex_unlock(&guard);
    sem_post(&semaphore);
    syscall(SYS_futex, rust_like, FUTEX_WAKE_PRIVATE, 1);
    syscall(SYS_futex, foreign, FUTEX_WAKE_PRIVATE, 1);
    for (int kind = 0; kind < WAITERS; kind++) pthread_join(threads[kind], 0);
}
