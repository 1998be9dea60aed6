// A client asks a server in another process, and waits for each answer in one of several ways.
//
//   sockets tcp|tcp6|udp|unix read|epoll|poll|one|select ROUNDS PAUSE_MS
//   sockets timeouts            waits that only their timeouts end
//   sockets bystander           a timer sends the packet, while another thread spins on the CPU
#include "truth.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>

static union {
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_in6 in6;
    struct sockaddr_un un;
} address;
static socklen_t size;
static int type = SOCK_STREAM;

static int open_server(const char *protocol) {
    if (strcmp(protocol, "unix") == 0) {
        address.un = (struct sockaddr_un){AF_UNIX, "server.sock"};
        size = sizeof address.un;
        unlink("server.sock");
    } else if (strcmp(protocol, "tcp6") == 0) {
        address.in6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
        size = sizeof address.in6;
    } else {
        address.in = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        size = sizeof address.in;
    }
    if (strcmp(protocol, "udp") == 0) type = SOCK_DGRAM;
    int server = socket(address.any.sa_family, type, 0);
    CHECK(bind(server, &address.any, size) == 0 && getsockname(server, &address.any, &size) == 0);
    CHECK(type == SOCK_DGRAM || listen(server, 4) == 0);
    return server;
}

static int open_client(void) {
    int client = socket(address.any.sa_family, type, 0);
    CHECK(connect(client, &address.any, size) == 0);
    return client;
}

static void report_socket(const char *inode, const char *port, int socket) {
    struct stat status;
    struct sockaddr_in6 own = {0};
    socklen_t own_size = sizeof own;
    CHECK(fstat(socket, &status) == 0 && getsockname(socket, (void *)&own, &own_size) == 0);
    report(inode, status.st_ino);
    report(port, ntohs(own.sin6_port));
}

FRAME void serve(int server, int rounds, int pause) {
    name_thread("server");
    int client = type == SOCK_DGRAM ? server : accept(server, 0, 0);
    report_socket("server_inode", "server_port", client);
    for (char byte; rounds--;) {
        socklen_t from = sizeof address;
        CHECK(recvfrom(client, &byte, 1, 0, &address.any, &from) == 1);
        if (pause) sleep_for(pause * MS);
        CHECK(sendto(client, &byte, 1, 0, type == SOCK_DGRAM ? &address.any : 0, type == SOCK_DGRAM ? from : 0) == 1);
    }
}

// It also watches a socket on which nothing arrives.
FRAME void ask(int server, const char *way, int rounds) {
    int quiet = socket(AF_INET, SOCK_DGRAM, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, quiet, &event) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0);
    for (char byte = 0; rounds--;) {
        struct pollfd both[] = {{quiet, POLLIN}, {server, POLLIN}};
        fd_set set;
        FD_ZERO(&set);
        FD_SET(quiet, &set);
        FD_SET(server, &set);
        CHECK(write(server, &byte, 1) == 1);
        if (*way == 'e') CHECK(epoll_wait(epoll, &event, 1, 10000) == 1);
        if (*way == 'p') CHECK(poll(both, 2, 10000) == 1);
        if (*way == 'o') CHECK(poll(both + 1, 1, 10000) == 1);
        if (*way == 's') CHECK(select(epoll, &set, 0, 0, 0) == 1);
        CHECK(read(server, &byte, 1) == 1);
    }
}

FRAME void time_out(void) {
    int quiet = socket(AF_INET, SOCK_DGRAM, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, quiet, &event) == 0);
    CHECK(setsockopt(quiet, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 8000}, sizeof(struct timeval)) == 0);
    sem_t never;
    sem_init(&never, 0, 0);
    for (int round = 0; round < 10; round++) {
        sleep_for(8 * MS);
        CHECK(epoll_wait(epoll, &event, 1, 8) == 0 && poll(&(struct pollfd){quiet, POLLIN}, 1, 8) == 0);
        CHECK(read(quiet, &event, 1) == -1);
        int64_t end = now() + 8 * MS;
        CHECK(sem_clockwait(&never, CLOCK_MONOTONIC, &(struct timespec){end / (1000 * MS), end % (1000 * MS)}) == -1);
    }
}

static void *spin(void *unused) {
    spin_for(20000 * MS);
    return unused;
}

// A corked segment leaves after 200 ms, from a timer. A timerfd is not the reader's timeout either.
FRAME void stand_by(void) {
    int server = open_server("tcp"), client = open_client(), accepted = accept(server, 0, 0);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(setsockopt(client, IPPROTO_TCP, TCP_CORK, &(int){1}, sizeof(int)) == 0);
    pin(0);
    start(spin, 0);
    for (int64_t round = 0, word = 0; round < 3; round++) {
        CHECK(write(client, &word, 1) == 1 && read(accepted, &word, 1) == 1);
        CHECK(timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 50 * MS}}, 0) == 0);
        CHECK(read(timer, &word, sizeof word) == sizeof word);
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    report("client", getpid());
    if (argc == 2) return *argv[1] == 't' ? time_out() : stand_by(), 0;
    int server = open_server(argv[1]), rounds = argument(argc, argv, 3, 1);
    pid_t child = fork();
    if (child == 0) return serve(server, rounds, argument(argc, argv, 4, 0)), 0;
    close(server);
    report("server", child);
    int client = open_client();
    report_socket("client_inode", "client_port", client);
    ask(client, argv[2], rounds);
    wait(0);
}
