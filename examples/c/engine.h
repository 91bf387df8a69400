/* Stands for an engine's own Vulkan set-up. Nothing here knows of crashtrace. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#define CHECK(call) require((call) >= VK_SUCCESS, #call " failed")

typedef struct Engine {
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
    VkPipelineLayout layout;
} Engine;

static void require(int condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "c-example: %s\n", message);
        exit(1);
    }
}

/* Null if it cannot be read. The caller frees it. */
static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    long length = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *data = length > 0 ? malloc((size_t)length) : NULL;
    rewind(file);
    *size = data ? fread(data, 1, (size_t)length, file) : 0;
    fclose(file);
    if (*size) return data;
    free(data);
    return NULL;
}

static VkPhysicalDevice choose_device(VkInstance instance, int real_gpu) {
    VkPhysicalDevice devices[16];
    uint32_t count = 16;
    CHECK(vkEnumeratePhysicalDevices(instance, &count, devices));
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(devices[i], &properties);
        if ((properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) == real_gpu) return devices[i];
    }
    require(0, real_gpu ? "no GPU was found" : "no CPU driver was found: install lavapipe");
    return VK_NULL_HANDLE;
}

static uint32_t compute_family(VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = 16, family = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) family++;
    require(family < count, "the device has no compute queue");
    return family;
}

static Engine engine_start(int real_gpu) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pApplicationName = "c-example",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    VkInstance instance;
    CHECK(vkCreateInstance(&instance_info, NULL, &instance));
    VkPhysicalDevice physical = choose_device(instance, real_gpu);
    uint32_t family = compute_family(physical);

    float priority = 1.0f;
    VkDeviceQueueCreateInfo queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                          .queueFamilyIndex = family,
                                          .queueCount = 1,
                                          .pQueuePriorities = &priority};
    VkPhysicalDeviceVulkan12Features features = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .bufferDeviceAddress = VK_TRUE};
    VkDeviceCreateInfo device_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                      .pNext = &features,
                                      .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue_info};
    Engine engine;
    CHECK(vkCreateDevice(physical, &device_info, NULL, &engine.device));
    vkGetDeviceQueue(engine.device, family, 0, &engine.queue);

    VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                         .queueFamilyIndex = family};
    CHECK(vkCreateCommandPool(engine.device, &pool_info, NULL, &engine.pool));
    VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 12};
    VkPipelineLayoutCreateInfo layout_info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                              .pushConstantRangeCount = 1,
                                              .pPushConstantRanges = &range};
    CHECK(vkCreatePipelineLayout(engine.device, &layout_info, NULL, &engine.layout));
    return engine;
}

static VkPipeline engine_load_shader(const Engine *engine, const char *path) {
    VkShaderModuleCreateInfo module_info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
    void *spirv = read_file(path, &module_info.codeSize);
    require(spirv != NULL, "cannot read the shader");
    module_info.pCode = spirv;
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"},
        .layout = engine->layout};
    VkPipeline pipeline;
    CHECK(vkCreateShaderModule(engine->device, &module_info, NULL, &info.stage.module));
    CHECK(vkCreateComputePipelines(engine->device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
    vkDestroyShaderModule(engine->device, info.stage.module, NULL);
    free(spirv);
    return pipeline;
}

static VkCommandBuffer engine_begin_frame(const Engine *engine) {
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = engine->pool,
                                        .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkCommandBuffer frame;
    CHECK(vkAllocateCommandBuffers(engine->device, &info, &frame));
    CHECK(vkBeginCommandBuffer(frame, &begin));
    return frame;
}

static VkResult engine_finish_frame(const Engine *engine, VkCommandBuffer frame) {
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .commandBufferCount = 1,
                         .pCommandBuffers = &frame};
    CHECK(vkEndCommandBuffer(frame));
    VkResult result = vkQueueSubmit(engine->queue, 1, &info, VK_NULL_HANDLE);
    return result == VK_SUCCESS ? vkQueueWaitIdle(engine->queue) : result;
}
