// One thread for each reason, named after it. It writes a file into the current folder.
#include "truth.h"
#include <arpa/inet.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define PAUSE (100 * MS)

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int is_changed, pipe_ends[2], server, client;
static volatile char *missing_page;
static char byte;

#define WAITER(function, name, body) \
    FRAME void *function(void *unused) { name_thread(name); body; NO_TAIL_CALL; return unused; }

WAITER(on_lock, "lock", pthread_mutex_lock(&held))
WAITER(on_condition, "condition", pthread_mutex_lock(&guard); while (!is_changed) pthread_cond_wait(&changed, &guard))
WAITER(on_pipe, "pipe", CHECK(read(pipe_ends[0], &byte, 1) == 1))
WAITER(on_network, "network", CHECK(read(server, &byte, 1) == 1))
WAITER(on_poll, "poll", poll(NULL, 0, PAUSE / MS))
WAITER(on_sleep, "sleep", sleep_for(PAUSE))
WAITER(on_fault, "page-fault", byte = *missing_page)

FRAME void *on_disk(void *unused) {
    name_thread("disk");
    int file = open("journal", O_WRONLY | O_CREAT, 0600);
    for (int i = 0; i < 20; i++) CHECK(write(file, "entry\n", 6) == 6 && fsync(file) == 0);
    sleep_for(MS);
    return unused;
}

FRAME void *on_child(void *unused) {
    name_thread("child");
    pid_t child = fork();
    if (child == 0) {
        name_thread("stopped");
        raise(SIGSTOP);
        _exit(0);
    }
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    if (fork() == 0) {
        name_thread("waker");
        sleep_for(PAUSE);
        _exit(kill(child, SIGCONT));
    }
    while (wait(NULL) > 0) {}
    return unused;
}

static void connect_on_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    getsockname(listener, (void *)&address, &size);
    client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, (void *)&address, size) == 0);
    server = accept(listener, NULL, NULL);
}

// Returns a descriptor that holds up faults on `missing_page` until it is closed.
static int hold_up_faults(void) {
    int faults = syscall(SYS_userfaultfd, 0);
    missing_page = mmap(NULL, getpagesize(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(uintptr_t)missing_page, getpagesize()}, UFFDIO_REGISTER_MODE_MISSING, 0};
    int is_held = ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API, 0, 0}) == 0 && ioctl(faults, UFFDIO_REGISTER, &range) == 0;
    report("can_hold_faults", is_held);
    return faults;
}

int main(void) {
    CHECK(pipe(pipe_ends) == 0);
    connect_on_loopback();
    pthread_join(start(on_child, 0), NULL);
    int faults = hold_up_faults();
    pthread_mutex_lock(&held);
    void *(*waiters[])(void *) = {on_lock, on_condition, on_pipe, on_network, on_poll, on_sleep, on_fault, on_disk};
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) threads[i] = start(waiters[i], 0);
    sleep_for(3 * PAUSE);
    pthread_mutex_unlock(&held);
    pthread_mutex_lock(&guard);
    is_changed = 1;
    pthread_mutex_unlock(&guard);
    pthread_cond_signal(&changed);
    CHECK(write(pipe_ends[1], "x", 1) == 1 && write(client, "x", 1) == 1);
    close(faults);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}
