/* All of relaunch's C interface. */
#ifndef RELAUNCH_RELAUNCH_H
#define RELAUNCH_RELAUNCH_H

#include "relaunch/base.h"
#include "relaunch/cache.h"
#include "relaunch/call.h"
#include "relaunch/control.h"
#include "relaunch/ffi.h"
#include "relaunch/graph.h"
#include "relaunch/opencl.h"
#include "relaunch/stream.h"
#include "relaunch/tvm.h"

#endif
