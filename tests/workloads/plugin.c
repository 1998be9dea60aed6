// With -DLIBRARY, a library whose `work` has two versions. Otherwise a program that loads the library
// that is named, calls each version 5 times, unloads it, and stays until its input ends.
#include "truth.h"
#include <dlfcn.h>

#ifdef LIBRARY
FRAME void old_work(void) { sleep_for(10 * MS); NO_TAIL_CALL; }
FRAME void new_work(void) { sleep_for(11 * MS); NO_TAIL_CALL; }
__asm__(".symver old_work, work@OLD\n.symver new_work, work@@NEW");
#else
int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(library);
    for (int call = 0; call < 10; call++) ((void (*)(void))dlvsym(library, "work", call % 2 ? "OLD" : "NEW"))();
    dlclose(library);
    report("ready", getpid());
    while (getchar() != EOF) {}
}
#endif
