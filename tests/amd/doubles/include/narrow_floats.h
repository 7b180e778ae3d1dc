// Converts between double and the floats of 8 and 16 bits, independently of gemm-farm's code.

#pragma once

#include <cmath>

struct FloatLayout {
    int exponent_bits, fraction_bits, bias;
    enum { IEEE, ONE_NAN, FNUZ } specials;

    unsigned sign() const { return 1u << (exponent_bits + fraction_bits); }
    unsigned infinity() const { return sign() - (1u << fraction_bits); }

    double decode(unsigned bits) const {
        unsigned rest = bits & (sign() - 1), exponent = rest >> fraction_bits;
        if (specials == FNUZ ? bits == sign() : specials == IEEE ? rest > infinity() : rest == sign() - 1)
            return NAN;
        double fraction = std::ldexp(rest & ((1u << fraction_bits) - 1), -fraction_bits);
        double value = exponent ? std::ldexp(1 + fraction, exponent - bias) : std::ldexp(fraction, 1 - bias);
        if (specials == IEEE && rest == infinity()) value = INFINITY;
        return bits & sign() ? -value : value;
    }

    // Rounds to nearest, with ties to even. A type without infinity saturates.
    unsigned encode(double value) const {
        if (std::isnan(value)) return specials == FNUZ ? sign() : sign() - 1;
        double size = std::fmin(std::fabs(value), 0x1p200);
        int exponent = std::ilogb(std::fmax(size, std::ldexp(1, 1 - bias)));
        double code = std::ldexp(exponent + bias - 1, fraction_bits) + std::nearbyint(std::ldexp(size, fraction_bits - exponent));
        unsigned rest = std::fmin(code, specials == IEEE ? infinity() : sign() - 1 - (specials == ONE_NAN));
        return std::signbit(value) && (rest || specials != FNUZ) ? rest | sign() : rest;
    }
};

inline constexpr FloatLayout HALF{5, 10, 15, FloatLayout::IEEE}, BFLOAT{8, 7, 127, FloatLayout::IEEE};
inline constexpr FloatLayout OCP_E4M3{4, 3, 7, FloatLayout::ONE_NAN}, OCP_E5M2{5, 2, 15, FloatLayout::IEEE};
inline constexpr FloatLayout FNUZ_E4M3{4, 3, 8, FloatLayout::FNUZ}, FNUZ_E5M2{5, 2, 16, FloatLayout::FNUZ};

template <typename Bits, const FloatLayout& LAYOUT>
struct NarrowFloat {
    Bits bits;
    NarrowFloat() = default;
    NarrowFloat(float value) : bits(LAYOUT.encode(value)) {}
    operator float() const { return LAYOUT.decode(bits); }
};
