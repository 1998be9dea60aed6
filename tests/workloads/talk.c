// A client and a server that count what they send each other.
//
//   talk tcp|tcp6|unix|udp   100 requests of 7 bytes, each with an answer of 300
//   talk sendfile|splice|uring   the same over TCP, with the server using those calls
//   talk early               a request waits 50 ms for its connection to be accepted
//   talk idle                connects, says "ready PID", and after a line sends a request that is read 50 ms late
//   talk many COUNT THREADS  so many pairs of Unix sockets, each used twice, by so many threads
#include "truth.h"
#include <arpa/inet.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/un.h>

enum { ROUNDS = 100, REQUEST_BYTES = 7, ANSWER_BYTES = 300 };
static const char request[REQUEST_BYTES] = "s3cr3t!";
static char answer[ANSWER_BYTES];
static const char *way;

HELPER int is(const char *name) { return strcmp(way, name) == 0; }

// Runs one operation on a ring of its own.
static int by_uring(int operation, int socket, void *bytes, unsigned length) {
    struct io_uring_params ring = {0};
    int descriptor = syscall(SYS_io_uring_setup, 1, &ring), access = PROT_READ | PROT_WRITE;
    if (descriptor < 0) report("no_uring", 1), exit(0);
    char *queues = mmap(0, 4096, access, MAP_SHARED, descriptor, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, access, MAP_SHARED, descriptor, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = operation, .fd = socket, .addr = (uintptr_t)bytes, .len = length};
    __atomic_store_n((unsigned *)(queues + ring.sq_off.tail), 1, __ATOMIC_RELEASE);
    CHECK(syscall(SYS_io_uring_enter, descriptor, 1, 1, IORING_ENTER_GETEVENTS, 0, 0) == 1);
    int result = ((struct io_uring_cqe *)(queues + ring.cq_off.cqes))->res;
    munmap(queues, 4096), munmap(entry, 4096), close(descriptor);
    return result;
}

static void answer_one(int socket) {
    char bytes[REQUEST_BYTES];
    if (is("splice")) {
        int ends[2];
        CHECK(pipe(ends) == 0 && splice(socket, 0, ends[1], 0, sizeof bytes, 0) == sizeof bytes);
        CHECK(read(ends[0], bytes, sizeof bytes) == sizeof bytes);
        CHECK(write(ends[1], answer, sizeof answer) == sizeof answer);
        CHECK(splice(ends[0], 0, socket, 0, sizeof answer, 0) == sizeof answer);
        close(ends[0]), close(ends[1]);
    } else if (is("uring")) {
        CHECK(by_uring(IORING_OP_RECV, socket, bytes, sizeof bytes) == sizeof bytes);
        CHECK(by_uring(IORING_OP_SEND, socket, answer, sizeof answer) == sizeof answer);
    } else {
        struct sockaddr_storage from;
        socklen_t size = sizeof from;
        CHECK(recv(socket, bytes, sizeof bytes, MSG_PEEK) == sizeof bytes);
        CHECK(recvfrom(socket, bytes, sizeof bytes, 0, (void *)&from, &size) == sizeof bytes);
        CHECK(recv(socket, bytes, 1, MSG_DONTWAIT) == -1);
        int file = open("/proc/self/exe", O_RDONLY);
        if (is("sendfile")) CHECK(sendfile(socket, file, 0, sizeof answer) == sizeof answer);
        else CHECK(sendto(socket, answer, sizeof answer, 0, is("udp") ? (void *)&from : 0, is("udp") ? size : 0) == sizeof answer);
        close(file);
    }
}

static void ask(int socket) {
    CHECK(write(socket, request, sizeof request) == sizeof request);
    CHECK(recv(socket, answer, sizeof answer, MSG_WAITALL) == sizeof answer);
}

static void converse(void) {
    union {
        struct sockaddr any;
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
        struct sockaddr_un un;
    } address = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    if (is("tcp6")) address.in6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    if (is("unix")) address.un = (struct sockaddr_un){AF_UNIX, "talk.socket"}, unlink("talk.socket");
    socklen_t size = sizeof address.un;
    int type = is("udp") ? SOCK_DGRAM : SOCK_STREAM, rounds = is("early") || is("idle") ? 1 : ROUNDS;
    int listener = socket(address.any.sa_family, type, 0);
    CHECK(bind(listener, &address.any, size) == 0 && getsockname(listener, &address.any, &size) == 0);
    CHECK(is("udp") || listen(listener, 1) == 0);
    report("port", ntohs(address.in.sin_port));
    if (fork() == 0) {
        name_thread("client");
        int own = socket(address.any.sa_family, type, 0);
        CHECK(connect(own, &address.any, size) == 0);
        if (is("idle")) sleep_for(50 * MS), report("ready", getppid()), getchar();
        int64_t began = now();
        while (rounds--) ask(own);
        report("asked_for", now() - began);
        close(own);
        exit(0);
    }
    if (is("early")) poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1), sleep_for(50 * MS);
    int own = is("udp") ? listener : accept(listener, 0, 0);
    if (is("idle")) poll((struct pollfd[]){{own, POLLIN, 0}, {listener, POLLIN, 0}}, 2, -1), sleep_for(50 * MS);
    while (rounds--) answer_one(own);
    wait(0);
    close(own);
}

static int pairs_of_thread;
static pthread_barrier_t all_open;

static void *use_pairs(void *unused) {
    int(*pairs)[2] = calloc(pairs_of_thread, sizeof *pairs);
    for (int round = 0; round < 2; round++) {
        for (int at = 0; at < pairs_of_thread; at++) {
            char byte;
            CHECK(round || socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[at]) == 0);
            CHECK(write(pairs[at][0], "x", 1) == 1 && read(pairs[at][1], &byte, 1) == 1);
            sleep_for(MS / 10);
        }
        pthread_barrier_wait(&all_open);
    }
    return unused;
}

// Each process has as many pairs as its limit on descriptors allows.
static void many(int pairs, int threads) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int processes = 2 * pairs / (limit.rlim_max / 2) + 1, is_child = 0;
    while (threads % processes) processes++;
    pairs_of_thread = pairs / threads, threads /= processes;
    for (int count = 1; count < processes && !is_child; count++) is_child = fork() == 0;
    pthread_barrier_init(&all_open, 0, threads);
    pthread_t *all = calloc(threads, sizeof *all);
    for (int at = 0; at < threads; at++) all[at] = start(use_pairs, 0);
    for (int at = 0; at < threads; at++) pthread_join(all[at], 0);
    if (is_child) exit(0);
    while (wait(0) > 0) {}
    report("calls", 4LL * pairs_of_thread * threads * processes);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    alarm(120);
    way = argv[1];
    is("many") ? many(argument(argc, argv, 2, 1000), argument(argc, argv, 3, 10)) : converse();
}
