#pragma once
#include "../narrow_floats.h"

typedef NarrowFloat<unsigned char, OCP_E4M3> __hip_fp8_e4m3;
typedef NarrowFloat<unsigned char, OCP_E5M2> __hip_fp8_e5m2;
typedef NarrowFloat<unsigned char, FNUZ_E4M3> __hip_fp8_e4m3_fnuz;
typedef NarrowFloat<unsigned char, FNUZ_E5M2> __hip_fp8_e5m2_fnuz;
