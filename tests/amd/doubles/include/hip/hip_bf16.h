#pragma once
#include "../narrow_floats.h"

typedef NarrowFloat<unsigned short, BFLOAT> __hip_bfloat16;
