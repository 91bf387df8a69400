/* Ships a stripped shader, crashes in it, and prints each of crashtrace's callbacks as it fires.
 * docs/sdk.md shows how to run it. */
#include <crashtrace.h>
#include <inttypes.h>

#include "engine.h"

#define PARTICLES_CHECKPOINT 1

typedef struct Game {
    /* A folder of debug builds named HASH.spv, or null. */
    const char *debug_builds;
} Game;

static void shader_debug_info(void *game, const char *hash, const void *spirv, size_t size,
                              CrashtraceShaderReason reason) {
    (void)game, (void)spirv;
    printf("shader_debug_info: %s, %zu bytes, because %s\n", hash, size,
           reason == CRASHTRACE_SHADER_CREATED ? "it is being created (debug_info=immediate)"
                                               : "it was in flight (debug_info=deferred)");
}

static void describe(void *game, const CrashtraceDescription *description) {
    static const char log[] = "loaded harbour\nspawned 64 particles\n";
    (void)game;
    printf("describe: because a dump is being written\n");
    description->add_value(description->context, "level", "harbour");
    description->add_attachment(description->context, "game.log", log, strlen(log));
}

static void lookup_shader(void *game, const char *hash, const CrashtraceSink *sink) {
    const char *folder = ((const Game *)game)->debug_builds;
    void *spirv = NULL;
    size_t size = 0;
    if (folder) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s.spv", folder, hash);
        spirv = read_file(path, &size);
    }
    printf("lookup_shader: %s, because the dump wants its debug build; %s\n", hash,
           spirv ? "here it is" : "we have none");
    if (spirv) sink->provide(sink->context, spirv, size);
    free(spirv);
}

static void resolve_marker(void *game, uint64_t marker, const CrashtraceSink *sink) {
    static const char text[] = "settle the particles";
    (void)game;
    printf("resolve_marker: %" PRIu64 ", because unfinished work holds this checkpoint\n", marker);
    if (marker == PARTICLES_CHECKPOINT) sink->provide(sink->context, text, strlen(text));
}

static void dump_written(void *game, const char *path, CrashtraceTrigger trigger) {
    static const char *const names[] = {"DeviceLost", "Watchdog", "Signal", "Guard", "Requested"};
    (void)game;
    printf("dump_written: %s, because of: %s\n", path,
           trigger <= CRASHTRACE_TRIGGER_REQUESTED ? names[trigger] : "Unknown");
}

int main(int argc, char **argv) {
    /* Faulting a real GPU can hang the machine, so it takes a flag. */
    int real_gpu = argc > 1 && strcmp(argv[1], "--crash-my-real-gpu") == 0;
    argc -= real_gpu, argv += real_gpu;
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: c-example [--crash-my-real-gpu] STRIPPED.spv [DEBUG_BUILDS]\n");
        return 2;
    }
    /* A crash loses what is still buffered. */
    setvbuf(stdout, NULL, _IONBF, 0);
    Game game = {argv[2]};
    Engine engine = engine_start(real_gpu);

    Crashtrace crashtrace = crashtrace_connect(vkGetDeviceProcAddr, engine.device);
    CrashtraceCallbacks callbacks = crashtrace_no_callbacks();
    callbacks.user_data = &game;
    callbacks.dump_written = dump_written;
    callbacks.shader_debug_info = shader_debug_info;
    callbacks.describe = describe;
    callbacks.lookup_shader = lookup_shader;
    callbacks.resolve_marker = resolve_marker;
    if (crashtrace_set_callbacks(crashtrace, &callbacks) == CRASHTRACE_RESULT_UNAVAILABLE)
        printf("The layer is absent, so no callback will fire. Use `crashtrace run`.\n");

    VkPipeline particles = engine_load_shader(&engine, argv[1]);
    VkCommandBuffer frame = engine_begin_frame(&engine);
    crashtrace_cmd_checkpoint(crashtrace, frame, PARTICLES_CHECKPOINT);
    /* The bug: the address of the heights is still null. */
    struct { VkDeviceAddress heights; float ground; } push = {0, 0.0f};
    vkCmdBindPipeline(frame, VK_PIPELINE_BIND_POINT_COMPUTE, particles);
    vkCmdPushConstants(frame, engine.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, 12, &push);
    vkCmdDispatch(frame, 64, 1, 1);

    /* A CPU driver dies of SIGSEGV here, after the dump. A GPU returns the loss, after the dump. */
    VkResult result = engine_finish_frame(&engine, frame);
    char path[4096];
    CrashtraceStatus status = crashtrace_dump_status(crashtrace, path, sizeof path);
    printf("VkResult %d; the dump's status is %" PRIu32 " %s\n", result, status, path);
    crashtrace_set_callbacks(crashtrace, NULL);
    return result != VK_SUCCESS;
}
