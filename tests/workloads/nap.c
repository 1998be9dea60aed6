// Sleeps for MILLIS in a function that is named when it is compiled, then becomes its arguments.
#include "truth.h"

#ifndef NAP
#define NAP nap
#endif
#ifndef MILLIS
#define MILLIS 20
#endif

FRAME void NAP(void) { sleep_for(MILLIS * MS); NO_TAIL_CALL; }

int main(int argc, char **argv) {
    NAP();
    if (argc > 1) CHECK(execv(argv[1], argv + 1) == 0);
}
