/* Stands in for Khronos's vulkan-1.dll, as Wine's own loads no Windows layer. It serves one instance
 * and one device, above Wine's driver. It finds the layer as the real loader does, through
 * VK_ADD_LAYER_PATH or the registry, but takes the library's name for granted. */
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>
#define VK_NO_PROTOTYPES
#include <vulkan/vk_layer.h>

#define PATH_LENGTH 1024

static PFN_vkGetInstanceProcAddr driver, top;
static PFN_vkGetDeviceProcAddr top_of_device;
static VkInstance the_instance;

static int is_set(const char *name, const char *part) {
    char value[PATH_LENGTH] = "";
    return GetEnvironmentVariableA(name, value, sizeof value) && strstr(value, part);
}

/* Like the real loader, this reads the name as ANSI and then takes it for UTF-8. */
static int registered(const char *key_name, wchar_t *path) {
    HKEY hives[] = {HKEY_LOCAL_MACHINE, HKEY_CURRENT_USER}, key;
    for (int i = 0; i < 2; i++) {
        if (RegOpenKeyExA(hives[i], key_name, 0, KEY_QUERY_VALUE, &key)) continue;
        char name[PATH_LENGTH];
        DWORD length = sizeof name, off = 1, size = sizeof off;
        RegEnumValueA(key, 0, name, &length, NULL, NULL, (BYTE *)&off, &size);
        RegCloseKey(key);
        if (!off) return MultiByteToWideChar(CP_UTF8, 0, name, -1, path, PATH_LENGTH);
    }
    return 0;
}

static HMODULE open_layer(int is_named) {
    wchar_t path[2 * PATH_LENGTH] = L"";
    int is_found =
        is_named || is_set("VK_INSTANCE_LAYERS", "VK_LAYER_crashtrace")
            ? GetEnvironmentVariableW(L"VK_ADD_LAYER_PATH", path, PATH_LENGTH) ||
                  registered("SOFTWARE\\Khronos\\Vulkan\\ExplicitLayers", path)
            : is_set("CRASHTRACE_ENABLE", "1") && registered("SOFTWARE\\Khronos\\Vulkan\\ImplicitLayers", path);
    path[wcscspn(path, L";")] = L'\0';
    if (!is_found || GetFileAttributesW(path) == INVALID_FILE_ATTRIBUTES) return NULL;
    if (wcsstr(path, L".json")) *wcsrchr(path, L'\\') = L'\0';
    return LoadLibraryW(wcscat(path, L"\\VkLayer_crashtrace.dll"));
}

static VkResult VKAPI_CALL driver_create_instance(const VkInstanceCreateInfo *info,
                                                  const VkAllocationCallbacks *allocator, VkInstance *out) {
    VkInstanceCreateInfo plain = *info;
    plain.pNext = NULL, plain.enabledLayerCount = 0;
    return ((PFN_vkCreateInstance)driver(NULL, "vkCreateInstance"))(&plain, allocator, out);
}

static PFN_vkVoidFunction VKAPI_CALL bottom(VkInstance instance, const char *name) {
    return strcmp(name, "vkCreateInstance") ? driver(instance, name) : (PFN_vkVoidFunction)driver_create_instance;
}

static void start(void) {
    if (driver) return;
    driver = (PFN_vkGetInstanceProcAddr)(void *)GetProcAddress(LoadLibraryA("winevulkan.dll"), "vkGetInstanceProcAddr");
    top = bottom;
}

static VkResult VKAPI_CALL vkCreateInstance(const VkInstanceCreateInfo *info,
                                            const VkAllocationCallbacks *allocator, VkInstance *out) {
    start();
    HMODULE layer = open_layer(info->enabledLayerCount);
    if (layer) {
        VkNegotiateLayerInterface agreed = {.sType = LAYER_NEGOTIATE_INTERFACE_STRUCT, .loaderLayerInterfaceVersion = 2};
        void *negotiate = (void *)GetProcAddress(layer, "vkNegotiateLoaderLayerInterfaceVersion");
        if (!negotiate || ((PFN_vkNegotiateLoaderLayerInterfaceVersion)negotiate)(&agreed)) abort();
        top = agreed.pfnGetInstanceProcAddr, top_of_device = agreed.pfnGetDeviceProcAddr;
    }
    VkLayerInstanceLink link = {.pfnNextGetInstanceProcAddr = bottom};
    VkLayerInstanceCreateInfo node = {VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO, info->pNext, VK_LAYER_LINK_INFO, {&link}};
    VkInstanceCreateInfo chained = *info;
    chained.pNext = &node;
    VkResult result = ((PFN_vkCreateInstance)top(NULL, "vkCreateInstance"))(&chained, allocator, out);
    the_instance = *out;
    /* The real loader lets go of it in vkDestroyInstance. The layer must have pinned itself. */
    if (layer) FreeLibrary(layer);
    return result;
}

static VkResult VKAPI_CALL vkCreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                          const VkAllocationCallbacks *allocator, VkDevice *out) {
    VkLayerDeviceLink link = {NULL, bottom, (PFN_vkGetDeviceProcAddr)driver(the_instance, "vkGetDeviceProcAddr")};
    VkLayerDeviceCreateInfo node = {VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO, info->pNext, VK_LAYER_LINK_INFO, {&link}};
    VkDeviceCreateInfo chained = *info;
    if (top_of_device) chained.pNext = &node;
    else top_of_device = link.pfnNextGetDeviceProcAddr;
    VkResult result = ((PFN_vkCreateDevice)top(the_instance, "vkCreateDevice"))(physical, &chained, allocator, out);
    return result;
}

static PFN_vkVoidFunction VKAPI_CALL vkGetDeviceProcAddr(VkDevice device, const char *name) {
    return top_of_device(device, name);
}

#define OWN(function) if (strcmp(name, #function) == 0) return (PFN_vkVoidFunction)function

__declspec(dllexport) PFN_vkVoidFunction VKAPI_CALL vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    start();
    OWN(vkCreateInstance);
    OWN(vkCreateDevice);
    OWN(vkGetDeviceProcAddr);
    return instance ? top(instance, name) : driver(NULL, name);
}
