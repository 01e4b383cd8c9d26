/* A cache that records every call, and updates one executable in place. */
#ifndef RLNI_CACHE_UPDATE_H
#define RLNI_CACHE_UPDATE_H

#include "cache/miss.h"

/* Has the effect of one run of the body. The device is open, and no capture is. */
rln_status rlni_miss_update(rlni_miss *self);

#endif
