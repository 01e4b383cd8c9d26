// A thin wrapper for C++17. A lambda can be a body, a failure is an exception, and objects and
// scopes end with their destructors.
#ifndef RELAUNCH_RELAUNCH_HPP
#define RELAUNCH_RELAUNCH_HPP

#include "relaunch/base.hpp"
#include "relaunch/cache.hpp"
#include "relaunch/graph.hpp"
#include "relaunch/relaunch.h"

#endif
