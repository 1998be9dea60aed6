// Every other request throws through the function that is probed.
#include <cstdio>
#include <stdexcept>

namespace shop {
__attribute__((noipa)) void check(int request) {
    if (request % 2) throw std::runtime_error("refused");
}

__attribute__((noipa)) int handle(int request) { return check(request), request; }
// It ends in a jump.
__attribute__((noipa)) void forward(int request) { check(request); }
}

int main() {
    int thrown = 0, forwarded = 0;
    for (int request = 0; request < 20; request++) try {
        if (request < 10) shop::handle(request);
        else shop::forward(request), ++forwarded;
    } catch (const std::exception &) {
        thrown++;
    }
    std::printf("thrown %d\nforwarded %d\n", thrown, forwarded);
}
