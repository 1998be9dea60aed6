// A thread outlives the main thread, and so is the one that wakes the parent.
#include "truth.h"

FRAME void *survive(void *unused) {
    name_thread("survivor");
    sleep_for(50 * MS);
    return unused;
}

int main(void) {
    start(survive, 0);
    pthread_exit(NULL);
}
