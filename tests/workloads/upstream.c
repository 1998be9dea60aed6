// A slow HTTP server, and a client for the proxy in front of it.
//
//   upstream           serves on loopback, and prints `ready PORT`
//   upstream SOCKET    sends 20 requests to a Unix socket, and prints how long it `waited`
#include "truth.h"
#include <arpa/inet.h>
#include <sys/un.h>

static char buffer[4096];

FRAME void run_query(void) { sleep_for(50 * MS); NO_TAIL_CALL; }

static void serve(void) {
    static const char answer[] = "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n";
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 8) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    report("ready", ntohs(address.sin_port));
    for (int client; (client = accept(listener, 0, 0)) >= 0; close(client)) {
        CHECK(read(client, buffer, sizeof buffer) > 0);
        run_query();
        CHECK(write(client, answer, sizeof answer - 1) > 0);
    }
}

static void ask(const char *path) {
    static const char request[] = "GET / HTTP/1.0\r\n\r\n";
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(server, (void *)&address, sizeof address) == 0);
    CHECK(write(server, request, sizeof request - 1) > 0);
    CHECK(read(server, buffer, sizeof buffer) > 12 && memcmp(buffer + 9, "200", 3) == 0);
    close(server);
}

int main(int argc, char **argv) {
    if (argc == 1) return serve(), 1;
    int64_t began = now();
    for (int round = 0; round < 20; round++) ask(argv[1]);
    report("waited", now() - began);
}
