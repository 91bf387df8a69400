/* Preloaded into a program with a window. It appends a hash of each image that the program sends to
 * the X server to the file TEST_FRAMES, which is below every Vulkan layer. It also gives the
 * program's own code, but no library, a clock that ticks once per reading, so that an animation
 * draws the same frames in every run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PUT_IMAGE_PARAMETERS                                                                       \
    void *connection, uint8_t format, uint32_t drawable, uint32_t context, uint16_t width,         \
        uint16_t height, int16_t x, int16_t y, uint8_t pad, uint8_t depth, uint32_t length,        \
        const uint8_t *pixels

unsigned xcb_put_image(PUT_IMAGE_PARAMETERS) {
    uint64_t hash = 0xcbf29ce484222325;
    for (uint32_t i = 0; i < length; i++) hash = (hash ^ pixels[i]) * 0x100000001b3;
    FILE *frames = fopen(getenv("TEST_FRAMES"), "a");
    fprintf(frames, "%ux%u %016llx\n", width, height, (unsigned long long)hash);
    fclose(frames);

    /* RTLD_NEXT would miss a libxcb that only the driver has loaded. */
    unsigned (*put_image)(PUT_IMAGE_PARAMETERS);
    *(void **)&put_image = dlsym(dlopen("libxcb.so.1", RTLD_LAZY), "xcb_put_image");
    return put_image(connection, format, drawable, context, width, height, x, y, pad, depth, length,
                     pixels);
}

static int is_in_program(void *code) {
    Dl_info caller, program;
    return dladdr(code, &caller) && dladdr((void *)getauxval(AT_ENTRY), &program) &&
           caller.dli_fbase == program.dli_fbase;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static long milliseconds;
    if (!getenv("TEST_TICKING_CLOCK") || !is_in_program(__builtin_return_address(0)))
        return syscall(SYS_clock_gettime, clock, time);
    milliseconds += 10;
    *time = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
    return 0;
}
