#pragma once
#include "../narrow_floats.h"

typedef NarrowFloat<unsigned short, HALF> __half;
