/* A layer for one instance and one device at a time, below crashtrace. It claims to have every
 * device-level command. On request it swallows one of them, so that a test can call a hook with
 * made-up arguments, and counts how often that command arrives. */
#include <stdint.h>
#include <string.h>
#include <vulkan/vk_layer.h>

#define SLOTS 1000
#define PARAMETERS                                                                                 \
    Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l,  \
        Word m, Word n, Word o, Word p
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p

/* Enough integers for any command. Floats pass in registers that nothing here touches. */
typedef uintptr_t Word;
typedef Word (*Command)(PARAMETERS);

static PFN_vkGetInstanceProcAddr next_instance_proc;
static PFN_vkGetDeviceProcAddr next_device_proc;
static VkInstance the_instance;
static char names[SLOTS][96];
static Command below[SLOTS];
static int used;

/* The layer's own threads still reach the driver. */
static __thread char is_swallowed[SLOTS];
static __thread int answer, arrivals;

/* The length of a name without its author's suffix: a hook may go down by an alias. */
static size_t stem(const char *name) {
    size_t length = strlen(name);
    while (length && name[length - 1] >= 'A' && name[length - 1] <= 'Z') length--;
    return length;
}

/* Swallows `name` from now on and answers `result`. Returns how often the last one arrived. */
int sink_swallow(const char *name, int result) {
    size_t length = stem(name);
    for (int slot = 0; slot < used; slot++)
        is_swallowed[slot] = stem(names[slot]) == length && !strncmp(names[slot], name, length);
    int arrived = arrivals;
    answer = result, arrivals = 0;
    return arrived;
}

static Word pass_on(PARAMETERS, int slot) {
    if (is_swallowed[slot]) return arrivals++, (Word)answer;
    return below[slot] ? below[slot](ARGUMENTS) : 0;
}

/* Slot 42 is written 1042, as a leading zero would make it octal. */
#define TEN(each, x) each(x##0) each(x##1) each(x##2) each(x##3) each(x##4) each(x##5) each(x##6) each(x##7) each(x##8) each(x##9)
#define HUNDRED(each, x) TEN(each, x##0) TEN(each, x##1) TEN(each, x##2) TEN(each, x##3) TEN(each, x##4) TEN(each, x##5) TEN(each, x##6) TEN(each, x##7) TEN(each, x##8) TEN(each, x##9)
#define ALL(each) HUNDRED(each, 10) HUNDRED(each, 11) HUNDRED(each, 12) HUNDRED(each, 13) HUNDRED(each, 14) HUNDRED(each, 15) HUNDRED(each, 16) HUNDRED(each, 17) HUNDRED(each, 18) HUNDRED(each, 19)
#define DEFINE(number) static Word thunk##number(PARAMETERS) { return pass_on(ARGUMENTS, number - SLOTS); }
#define LIST(number) (PFN_vkVoidFunction)thunk##number,
ALL(DEFINE)
static const PFN_vkVoidFunction thunks[SLOTS] = {ALL(LIST)};

/* The instance's and the device's link infos start alike. */
static VkLayerDeviceCreateInfo *find_link(const void *chain, VkStructureType type) {
    const VkLayerDeviceCreateInfo *node = chain;
    while (node->sType != type || node->function != VK_LAYER_LINK_INFO) node = node->pNext;
    return (VkLayerDeviceCreateInfo *)node;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                               VkInstance *instance) {
    VkLayerInstanceCreateInfo *link = (void *)find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    next_instance_proc = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next_instance_proc(NULL, "vkCreateInstance"))(info, allocator, instance);
    the_instance = *instance;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDevice *device) {
    VkLayerDeviceCreateInfo *link = find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    next_device_proc = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    return ((PFN_vkCreateDevice)next_instance_proc(the_instance, "vkCreateDevice"))(physical, info, allocator, device);
}

static PFN_vkVoidFunction thunk_for(const char *name, PFN_vkVoidFunction function) {
    int slot = 0;
    while (slot < used && strcmp(names[slot], name)) slot++;
    if (slot == used) {
        if (used == SLOTS || strlen(name) >= sizeof names[0]) __builtin_trap();
        strcpy(names[used++], name);
    }
    below[slot] = (Command)function;
    return thunks[slot];
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)GetDeviceProcAddr;
    return thunk_for(name, next_device_proc(device, name));
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)GetInstanceProcAddr;
    if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)CreateInstance;
    if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)CreateDevice;
    PFN_vkVoidFunction function = next_instance_proc ? next_instance_proc(instance, name) : NULL;
    /* A device's labels and names belong to an instance extension, and are fetched from here. */
    return strstr(name, "DebugUtilsLabel") || strstr(name, "DebugUtilsObject") ? thunk_for(name, function) : function;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    interface->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}
