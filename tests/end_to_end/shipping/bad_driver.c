/* A driver that is broken from the moment at which it is loaded. */
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void misbehave(void) {
    while (getenv("BAD_DRIVER_HANGS")) pause();
    abort();
}
