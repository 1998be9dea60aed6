// Thirty children that live 20 ms each, then a wait in the library argv[1], then an exec of the rest.
#include "truth.h"
#include <dlfcn.h>

FRAME void child_nap(void) { sleep_for(20 * MS); NO_TAIL_CALL; }

int main(int argc, char **argv) {
    CHECK(argc > 2);
    for (int i = 0; i < 30; i++) {
        if (fork() == 0) {
            child_nap();
            _exit(0);
        }
        if (i % 3 == 2) while (wait(NULL) > 0) {}
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    CHECK(library);
    ((void (*)(void))dlsym(library, "plugin_nap"))();
    dlclose(library);
    CHECK(execv(argv[2], argv + 2) == 0);
}
