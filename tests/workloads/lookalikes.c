// Programs that look like a trouble that they do not have.
//
//   lookalikes mutex|flock     a crowd queues for one lock, and all get it
//   lookalikes timed           two threads want each other's locks, and one gives up
//   lookalikes resolver [one]  asks a server that never answers, and then one that does; with one socket or two
//   lookalikes tcp|tcp6|unix   a server without a backlog waits for its client's next request
#include "truth.h"
#include <arpa/inet.h>
#include <sys/file.h>
#include <sys/un.h>

static pthread_mutex_t locks[2];
static pthread_barrier_t both_hold;

static void *take_turns(void *unused) {
    for (int round = 0; round < 5; round++) {
        pthread_mutex_lock(&locks[0]);
        sleep_for(MS / 5);
        pthread_mutex_unlock(&locks[0]);
        sleep_for(MS / 30);
    }
    return unused;
}

static void queue_for_mutex(void) {
    static pthread_t crowd[600];
    for (int at = 0; at < 600; at++) crowd[at] = start(take_turns, 0);
    for (int at = 0; at < 600; at++) pthread_join(crowd[at], 0);
}

static void queue_for_file(void) {
    for (int at = 0; at < 8; at++) {
        if (fork()) continue;
        for (int round = 0; round < 6; round++) {
            int file = open("session", O_CREAT | O_RDWR, 0600);
            CHECK(flock(file, LOCK_EX) == 0);
            sleep_for(20 * MS);
            close(file);
        }
        exit(0);
    }
    while (wait(0) > 0) {}
}

static void *cross(void *number) {
    intptr_t own = (intptr_t)number;
    pthread_mutex_lock(&locks[own]);
    pthread_barrier_wait(&both_hold);
    int64_t end = read_clock(CLOCK_REALTIME) + (own ? 400 : 20000) * MS;
    struct timespec deadline = {end / (1000 * MS), end % (1000 * MS)};
    if (pthread_mutex_timedlock(&locks[!own], &deadline) == 0) pthread_mutex_unlock(&locks[!own]);
    pthread_mutex_unlock(&locks[own]);
    sleep_for(200 * MS);
    return 0;
}

static void give_up(void) {
    pthread_barrier_init(&both_hold, 0, 2);
    pthread_t other = start(cross, 1);
    cross(0);
    pthread_join(other, 0);
}

static int name_server(const char *name, struct sockaddr_in *address) {
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_DGRAM, 0);
    socklen_t size = sizeof *address;
    CHECK(bind(server, (void *)address, size) == 0 && getsockname(server, (void *)address, &size) == 0);
    report(name, ntohs(address->sin_port));
    return server;
}

FRAME int ask(int client, struct sockaddr_in *server) {
    char byte = 0;
    CHECK(connect(client, (void *)server, sizeof *server) == 0 && write(client, &byte, 1) == 1);
    return poll(&(struct pollfd){client, POLLIN}, 1, 200) == 1 && read(client, &byte, 1) == 1;
}

// With `reconnects`, one socket asks both.
static void resolve(int reconnects) {
    struct sockaddr_in servers[2], from;
    name_server("dead_port", &servers[0]);
    int living = name_server("living_port", &servers[1]), rounds = 4;
    if (fork() == 0) {
        for (char byte; rounds--;) {
            socklen_t size = sizeof from;
            CHECK(recvfrom(living, &byte, 1, 0, (void *)&from, &size) == 1);
            sleep_for(2 * MS);
            CHECK(sendto(living, &byte, 1, 0, (void *)&from, size) == 1);
        }
        exit(0);
    }
    while (rounds--) {
        int clients[] = {socket(AF_INET, SOCK_DGRAM, 0), socket(AF_INET, SOCK_DGRAM, 0)};
        for (volatile int at = 0; !ask(clients[reconnects ? 0 : at], &servers[at]); at++) CHECK(at == 0);
        close(clients[0]), close(clients[1]);
        sleep_for(5 * MS);
    }
    wait(0);
}

// The client has a name of its own, as an accepted socket does.
static void serve(const char *protocol) {
    union {
        struct sockaddr any;
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
        struct sockaddr_un un;
    } address = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}}, own;
    socklen_t size = sizeof address;
    if (*protocol == 'u') address.un = (struct sockaddr_un){AF_UNIX}, size = sizeof(sa_family_t);
    if (strcmp(protocol, "tcp6") == 0) address.in6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    socklen_t own_size = size;
    own = address;
    int listener = socket(address.any.sa_family, SOCK_STREAM, 0);
    CHECK(bind(listener, &address.any, size) == 0 && listen(listener, 0) == 0);
    size = sizeof address;
    CHECK(getsockname(listener, &address.any, &size) == 0);
    char byte = 0;
    if (fork() == 0) {
        int client = socket(address.any.sa_family, SOCK_STREAM, 0);
        CHECK(bind(client, &own.any, own_size) == 0 && connect(client, &address.any, size) == 0);
        for (int round = 0; round < 20; round++, sleep_for(5 * MS))
            CHECK(write(client, &byte, 1) == 1 && read(client, &byte, 1) == 1);
        sleep_for(1000 * MS);
        exit(0);
    }
    int accepted = accept(listener, 0, 0);
    while (read(accepted, &byte, 1) == 1) CHECK(write(accepted, &byte, 1) == 1);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (strcmp(argv[1], "mutex") == 0) queue_for_mutex();
    else if (strcmp(argv[1], "flock") == 0) queue_for_file();
    else if (strcmp(argv[1], "timed") == 0) give_up();
    else if (strcmp(argv[1], "resolver") == 0) resolve(argc > 2);
    else serve(argv[1]);
}
