// title TEXT MODE: writes TEXT over its arguments, and waits for the end of its input.
//   fill   pads it with spaces up to their last byte, and leaves no zero
//   clear  takes the room of the environment too and clears it, as nginx and PostgreSQL do
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int fills = strcmp(argv[2], "fill") == 0;
    char *last = argv[2];
    for (char **variable = environ; *variable && !fills; variable++) last = *variable;
    size_t room = last + strlen(last) + 1 - argv[0];
    char text[256];
    snprintf(text, sizeof text, fills ? "%s" : "%s process is shutting down", argv[1]);
    if (strlen(text) >= room) return 2;
    memset(argv[0], fills ? ' ' : 0, room);
    memcpy(argv[0], text, strlen(text));
    printf("ready %d\n", getpid());
    fflush(stdout);
    while (getchar() != EOF) {}
}
