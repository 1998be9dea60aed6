// Threads whose names try to break out of every output format.
#include "truth.h"

static const char *names[] = {
    "a;b;c", "line\nbreak 5", "\xff\xfe bytes", "<script>x()", "]]><svg a=\"", "\x1b[2J\x1b]0;x\a",
    "=1+1", "# comment", "ends in 7", "", "../../up", "q\"uo,te'", "</script><!--", "x_[k]",
};

FRAME void *doze(void *name) {
    name_thread(name);
    sleep_for(20 * MS);
    return NULL;
}

int main(void) {
    pthread_t threads[sizeof names / sizeof *names];
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) threads[i] = start(doze, (intptr_t)names[i]);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) pthread_join(threads[i], NULL);
}
