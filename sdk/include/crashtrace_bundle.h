/* crashtrace: turns on a layer that ships beside the game, with nothing installed.
 *
 * C99 or C++, on Linux or Windows. There is nothing to link. `crashtrace bundle DIR` writes the files.
 *
 *     int main(void) {
 *         crashtrace_enable_bundle("crashtrace");
 *         ...
 */
#ifndef CRASHTRACE_BUNDLE_H
#define CRASHTRACE_BUNDLE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Call it before the first Vulkan call, and before another thread may read the environment.
 * `folder` is in UTF-8; a relative one starts at the executable's folder. It sets the loader's
 * variables, which child processes inherit, and needs no change to VkInstanceCreateInfo.
 *
 * Returns 0 if the folder holds no bundle or the loader cannot take its path. The game then runs
 * without the layer, as it does if the library fails to load. */
static inline int crashtrace_enable_bundle(const char *folder);

/* The rest is no part of the interface. */

#ifdef _WIN32

#include <wchar.h>
#include <windows.h>

/* The loader's buffers for paths are smaller than this. */
#define CRASHTRACE_PATH_ 4096

static inline int crashtrace_prepend_(const wchar_t *name, const wchar_t *entry) {
    size_t length = wcslen(entry);
    DWORD theirs = GetEnvironmentVariableW(name, NULL, 0);
    wchar_t *list = (wchar_t *)calloc(length + 2 + theirs, sizeof(wchar_t));
    if (!list) return 0;
    memcpy(list, entry, length * sizeof(wchar_t));
    if (theirs && GetEnvironmentVariableW(name, list + length + 1, theirs)) list[length] = L';';
    /* A second call, or one in a child process, finds the entry in place. */
    const wchar_t *old = list + length + 1;
    int is_set = list[length] && wcsncmp(old, entry, length) == 0 && (!old[length] || old[length] == L';');
    is_set = is_set || SetEnvironmentVariableW(name, list);
    free(list);
    return is_set;
}

static inline int crashtrace_enable_bundle(const char *folder) {
    static const wchar_t file[] = L"\\VkLayer_crashtrace.json";
    wchar_t joined[CRASHTRACE_PATH_], manifest[CRASHTRACE_PATH_];
    DWORD length = 0;
    if (!folder) return 0;
    if (folder[0] != '\\' && folder[0] != '/' && !(folder[0] && folder[1] == ':')) {
        length = GetModuleFileNameW(NULL, joined, CRASHTRACE_PATH_ / 2);
        if (length == 0 || length >= CRASHTRACE_PATH_ / 2) return 0;
        while (length > 0 && joined[length - 1] != L'\\') length--;
    }
    int added = MultiByteToWideChar(CP_UTF8, 0, folder, -1, joined + length, CRASHTRACE_PATH_ / 4);
    if (added == 0) return 0;
    memcpy(joined + length + added - 1, file, sizeof file);
    length = GetFullPathNameW(joined, CRASHTRACE_PATH_, manifest, NULL);
    if (length == 0 || length >= CRASHTRACE_PATH_ || wcschr(manifest, L';')) return 0;
    if (GetFileAttributesW(manifest) == INVALID_FILE_ATTRIBUTES) return 0;

    /* VK_LAYER_PATH, when set, cancels VK_ADD_LAYER_PATH. */
    int is_replaced = GetEnvironmentVariableW(L"VK_LAYER_PATH", NULL, 0) != 0;
    return crashtrace_prepend_(is_replaced ? L"VK_LAYER_PATH" : L"VK_ADD_LAYER_PATH", manifest) &&
           crashtrace_prepend_(L"VK_INSTANCE_LAYERS", L"VK_LAYER_crashtrace");
}

#else

#ifndef __cplusplus
/* Strict C hides these. */
int setenv(const char *, const char *, int);
char *realpath(const char *, char *);
#endif

static inline char *crashtrace_join_(const char *first, char separator, const char *second) {
    size_t size = strlen(first) + strlen(second) + 2;
    char *joined = (char *)malloc(size);
    if (joined) snprintf(joined, size, "%s%c%s", first, separator, second);
    return joined;
}

static inline int crashtrace_prepend_(const char *name, const char *entry) {
    const char *theirs = getenv(name);
    if (!theirs || !theirs[0]) return setenv(name, entry, 1) == 0;
    /* A second call, or one in a child process, finds the entry in place. */
    size_t length = strcspn(theirs, ":");
    if (length == strlen(entry) && strncmp(theirs, entry, length) == 0) return 1;
    char *list = crashtrace_join_(entry, ':', theirs);
    int is_set = list && setenv(name, list, 1) == 0;
    free(list);
    return is_set;
}

static inline int crashtrace_enable_bundle(const char *folder) {
    if (!folder) return 0;
    char *manifest = crashtrace_join_(folder[0] ? folder : ".", '/', "VkLayer_crashtrace.json");
    if (manifest && folder[0] != '/') {
        char *relative = manifest, *program = realpath("/proc/self/exe", NULL);
        char *name = program ? strrchr(program, '/') : NULL;
        if (name) *name = '\0';
        manifest = name ? crashtrace_join_(program, '/', relative) : NULL;
        free(program);
        free(relative);
    }
    FILE *file = manifest && !strchr(manifest, ':') ? fopen(manifest, "rb") : NULL;
    int is_there = file != NULL;
    if (file) fclose(file);

    /* VK_LAYER_PATH, when set, cancels VK_ADD_LAYER_PATH. */
    const char *paths = getenv("VK_LAYER_PATH") ? "VK_LAYER_PATH" : "VK_ADD_LAYER_PATH";
    int is_on = is_there && crashtrace_prepend_(paths, manifest) &&
                crashtrace_prepend_("VK_INSTANCE_LAYERS", "VK_LAYER_crashtrace");
    free(manifest);
    return is_on;
}

#endif

#endif
