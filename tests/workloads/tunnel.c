// Waits 100 ms inside a kernel module. It creates a network device, so it is for guests only.
#include "truth.h"
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>

int main(void) {
    int device = open("/dev/net/tun", O_RDWR);
    CHECK(ioctl(device, TUNSETIFF, &(struct ifreq){.ifr_flags = IFF_TUN}) == 0);
    if (fork() == 0) {
        ualarm(100000, 0);
        char packet[2048];
        return read(device, packet, sizeof packet);
    }
    wait(NULL);
}
