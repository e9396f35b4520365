/* A stand-in for NVIDIA's libnvidia-ml.so.1, with the calls that daskdedup makes.
 *
 * Card 0 is whole. Card 1 is divided, with slices in its places 0 and 2. Card 2 is another job's.
 * Handles lie above 2^32, as real pointers do.
 */
#include <stdio.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6 };
typedef unsigned long long Device;
static const Device CARD = 1ULL << 40, SLICE = 1ULL << 41;

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 3;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *card) {
    if (index == 2) return NO_PERMISSION;
    *card = CARD + index;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Device card, unsigned *count) {
    if (card != CARD + 1) return NOT_SUPPORTED;
    *count = 7;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device card, unsigned index, Device *slice) {
    if (index != 0 && index != 2) return NOT_FOUND;
    *slice = SLICE + index;
    return SUCCESS;
}

int nvmlDeviceGetUUID(Device device, char *uuid, unsigned length) {
    if (device < CARD) return INVALID_ARGUMENT;
    snprintf(uuid, length, "%s-%u", device < SLICE ? "GPU" : "MIG", (unsigned)device);
    return SUCCESS;
}
