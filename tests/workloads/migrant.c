// Naps on its first CPU, takes a new name and spins on its second, and naps on the first again.
// With an argument, it then switches so many times on the second.
#include "truth.h"

int main(int argc, char **argv) {
    pin(0);
    report("first_cpu", sched_getcpu());
    int64_t began = off_cpu_clock();
    sleep_for(20 * MS);
    pin(1);
    report("second_cpu", sched_getcpu());
    name_thread("migrated");
    spin_for(200 * MS);
    pin(0);
    sleep_for(20 * MS);
    pin(1);
    for (long left = argument(argc, argv, 1, 0); left > 0; left--) usleep(50);
    report("off_cpu", off_cpu_clock() - began);
}
