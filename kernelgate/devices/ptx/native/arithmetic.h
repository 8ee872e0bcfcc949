// Steps in which each lane computes by itself. Formats narrower than float32 are computed in float64.
#pragma once
#include <cmath>
#include <limits>
#include <type_traits>

#include "state.h"

enum Rounding { NEAREST, TO_ZERO, DOWN, UP };

using Compute = void (*)(u64* out, const u64* a, const u64* b, const u64* c, int x, int rounding);

template <class T>
inline T from_slot(u64 bits) {
  if constexpr (std::is_same_v<T, float>) return as<float>(u32(bits));
  else if constexpr (std::is_same_v<T, double>) return as<double>(bits);
  else return T(bits);
}
inline u64 to_slot(float value) { return as<u32>(value); }
inline u64 to_slot(double value) { return as<u64>(value); }
template <class T>
inline u64 to_slot(T value) { return u64(value); }

// Subnormals of float32 count as zero.
template <bool FLUSH, class T>
inline T flushed(T value) {
  if constexpr (FLUSH && std::is_same_v<T, float>) {
    u32 bits = as<u32>(value);
    return as<float>(bits & (bits & 0x7f800000 ? ALL : 0x80000000));
  } else return value;
}

#define COMPUTE(name, expression)                                                                      \
  template <class T, bool FLUSH = false>                                                               \
  void name(u64* out, const u64* as_, const u64* bs, const u64* cs, int x, int rounding) {             \
    _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; ++lane) {                                    \
      [[maybe_unused]] T a = flushed<FLUSH>(from_slot<T>(as_[lane])), b = flushed<FLUSH>(from_slot<T>(bs[lane])), \
                         c = flushed<FLUSH>(from_slot<T>(cs[lane]));                                   \
      out[lane] = to_slot(flushed<FLUSH>(expression));                                                 \
    }                                                                                                  \
  }

template <class T>
constexpr u32 BITS = 8 * sizeof(T);
template <class T>
using Wide = std::conditional_t<std::is_signed_v<T>, s64, u64>;
template <class T>
using Twice = std::conditional_t<(sizeof(T) < 8), Wide<T>, std::conditional_t<std::is_signed_v<T>, __int128, __uint128_t>>;

inline u64 reversed(u64 bits) {
  u64 out = 0;
  for (int at = 0; at < 64; ++at) out |= (bits >> at & 1) << (63 - at);
  return out;
}

inline u64 permuted(u64 bytes, u64 selector) {
  u64 out = 0;
  for (int at = 0; at < 4; ++at) {
    u64 pick = selector >> 4 * at, byte = bytes >> 8 * (pick & 7) & 0xff;
    out |= (pick & 8 ? (byte >> 7) * 0xff : byte) << 8 * at;
  }
  return out;
}

inline u64 looked_up(u64 a, u64 b, u64 c, int table) {
  u64 out = 0;
  for (int row = 0; row < 8; ++row) out |= -u64(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return out;
}

// A float of E exponent bits and M mantissa bits. Only the one with 4 exponent bits has no infinity.
template <int E, int M>
struct Format {
  static constexpr u64 BIAS = (1 << (E - 1)) - 1, SIGN = 1 << (E + M), INF = E == 4 ? SIGN - 1 : ((1 << E) - 1) << M;

  static double widened(u64 bits) {
    u64 size = bits & (SIGN - 1);
    u64 finite = as<u64>(as<double>(size << (52 - M)) * as<double>((2046 - BIAS) << 52));
    u64 special = size > INF || E == 4 ? 0x7ff8ull << 48 : 0x7ff0ull << 48;
    return as<double>((size >= INF ? special : finite) | (bits & SIGN) << (63 - E - M));
  }

  // Adding a large number rounds as the processor is set to.
  static u64 narrowed(double value, int rounding) {
    u64 sign = as<u64>(value) >> 63, exponent = as<u64>(value) >> 52 & 0x7ff;
    exponent = std::min(std::max(exponent, 1024 - BIAS), 1026 + BIAS);
    double large = as<double>((exponent + 52 - M) << 52 | sign << 63);
    u64 size = as<u64>(std::fabs(value + large - large) * as<double>(BIAS << 52)) >> (52 - M);
    bool stays_finite = (std::fabs(value) != INFINITY) & ((rounding == TO_ZERO) | (u64(rounding) == DOWN + sign));
    return value != value ? SIGN - 1 : std::min(size, INF - stays_finite) | sign << (E + M);
  }
};
using F16 = Format<5, 10>;
using BF16 = Format<8, 7>;
using E4M3 = Format<4, 3>;
using E5M2 = Format<5, 2>;

template <class To>
inline To saturated(double whole) {
  constexpr To LEAST = std::numeric_limits<To>::min(), MOST = std::numeric_limits<To>::max();
  return whole != whole ? 0 : whole <= double(LEAST) ? LEAST : whole >= double(MOST) ? MOST : To(whole);
}

// 0.0 is greater than -0.0, and a NaN loses unless `keeps_nan`.
template <bool MOST, class T>
inline T extreme(T a, T b, bool keeps_nan) {
  using U = std::conditional_t<sizeof(T) == 4, u32, u64>;
  T tie = as<T>(U(MOST ? as<U>(a) & as<U>(b) : as<U>(a) | as<U>(b)));
  T picked = (MOST ? a > b : a < b) | (b != b) ? a : b;
  picked = a == b ? tie : picked;
  return keeps_nan & ((a != a) | (b != b)) ? T(NAN) : picked;
}

inline double power_of_two(double exponent) {
  double limited = exponent < -200 ? -200 : exponent > 200 ? 200 : exponent, whole = limited + 0x1.8p52;
  double rest = (limited - (whole - 0x1.8p52)) * M_LN2, sum = 1;
  _Pragma("GCC unroll 9") for (int term = 9; term > 0; --term) sum = 1 + sum * rest * (1.0 / term);
  return sum * as<double>((as<u64>(whole) + 1023) << 52);
}

// An approximation errs by up to `bound`, in a way that only its exact value decides. What a float32 holds stays exact.
inline double blurred(double exact, double bound) {
  u32 hash = u32(as<u64>(exact) >> 8) * 0x9e3779b1;
  hash = (hash ^ hash >> 15) * 0x85ebca6b;
  double blur = exact + s32(hash) * 0x1p-31 * bound;
  return (double(float(exact)) == exact) | (blur != blur) ? exact : blur;
}

// The spacing of float32 at the value.
inline double ulp(double value) { return as<double>(as<u64>(value) & 0x7ffull << 52) * 0x1p-23; }

// For a product that is exact. An inexact sum is made odd, so that rounding it again does as rounding once would.
inline double odd_sum(double product, double added) {
  double sum = product + added, part = sum - product, error = (product - (sum - part)) + (added - part);
  u64 bits = as<u64>(sum), towards_zero = bits - ((bits ^ as<u64>(error)) >> 63);
  return (error < 0) | (error > 0) ? as<double>(towards_zero | 1) : sum;
}

COMPUTE(move, a)
COMPUTE(add, a + b)
COMPUTE(sub, a - b)
COMPUTE(mul, a * b)
COMPUTE(mad, a * b + c)
COMPUTE(both, a & b)
COMPUTE(either, a | b)
COMPUTE(one_of, a ^ b)
COMPUTE(select_, c & 1 ? a : b)
COMPUTE(shl, u32(b) < 64 ? a << (b & 63) : 0)
COMPUTE(field, a >> (x & 63) & ~0ull >> (64 - (x >> 8)))
COMPUTE(joined, (a & ~(~0ull << x)) | b << x)
COMPUTE(popc, __builtin_popcountll(a))
COMPUTE(length, a ? 64 - __builtin_clzll(a) : 0)
COMPUTE(brev, reversed(a))
COMPUTE(prmt, permuted(u32(a) | b << 32, c))
COMPUTE(lop3, looked_up(a, b, c, x))

// The amount of a shift is always 32 bits wide.
template <class T>
void shr(u64* out, const u64* a, const u64* b, const u64*, int, int) {
  _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; ++lane) {
    u64 amount = u32(b[lane]);
    out[lane] = amount > 63 && !std::is_signed_v<T> ? 0 : Wide<T>(T(a[lane])) >> std::min<u64>(amount, 63);
  }
}
COMPUTE(quotient, b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? T(-u64(a)) : T(a / b))
COMPUTE(remainder_, b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? T(0) : T(a % b))
COMPUTE(least, a < b ? a : b)
COMPUTE(most, a > b ? a : b)
COMPUTE(wide, u64(Wide<T>(a)) * u64(Wide<T>(b)))
COMPUTE(high, T(Twice<T>(a) * Twice<T>(b) >> BITS<T>))
// The bits of x accept less, equal, greater and unordered.
COMPUTE(compare, u32(((a < b) & x) | ((a == b) & x >> 1) | ((a > b) & x >> 2) | (((a != a) | (b != b)) & x >> 3)))

COMPUTE(fused, std::fma(a, b, c))
COMPUTE(narrow_fused, odd_sum(a * b, c))
COMPUTE(divide, a / b)
COMPUTE(root, std::sqrt(a))
COMPUTE(float_least, extreme<false>(a, b, x))
COMPUTE(float_most, extreme<true>(a, b, x))
COMPUTE(to_single, float(a))
COMPUTE(to_double, double(a))
COMPUTE(whole, std::nearbyint(a))
COMPUTE(clamp, a < b ? b : a > c ? c : a)
COMPUTE(unit, a > 1 ? T(1) : a > 0 ? a : T(0))
COMPUTE(exp2_, power_of_two(a))
COMPUTE(log2_, std::log2(a))
COMPUTE(sin_, std::sin(a))
COMPUTE(cos_, std::cos(a))
COMPUTE(tanh_, std::tanh(a))
// The bound is b times the value's size, or its spacing if x is set, and at least c.
COMPUTE(blur, blurred(a, std::max(b * (x ? ulp(a) : std::fabs(a)), c)))

template <class F>
void widen(u64* out, const u64* a, const u64*, const u64*, int x, int) {
  _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; ++lane) out[lane] = as<u64>(F::widened(a[lane] >> x));
}
template <class F>
void narrow(u64* out, const u64* a, const u64*, const u64*, int, int rounding) {
  _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; ++lane) out[lane] = F::narrowed(as<double>(a[lane]), rounding);
}
template <class T>
void to_integer(u64* out, const u64* a, const u64*, const u64*, int, int) {
  for (int lane = 0; lane < LANES; ++lane) out[lane] = saturated<T>(as<double>(a[lane]));
}

struct Named {
  const char* name;
  Compute compute;
};

#define INTEGERS(name, f) \
  {name ".s16", f<s16>}, {name ".u16", f<u16>}, {name ".s32", f<s32>}, {name ".u32", f<u32>}, {name ".s64", f<s64>}, {name ".u64", f<u64>}
#define FLOATS(name, f) {name ".f32", f<float>}, {name ".f32.ftz", f<float, true>}, {name ".f64", f<double>}
#define FORMATS(name, f) {name ".f16", f<F16>}, {name ".bf16", f<BF16>}, {name ".e4m3", f<E4M3>}, {name ".e5m2", f<E5M2>}

const Named COMPUTED[] = {
    {"mov", move<u64>}, {"add", add<u64>}, {"sub", sub<u64>}, {"mul", mul<u64>}, {"mad", mad<u64>},
    {"and", both<u64>}, {"or", either<u64>}, {"xor", one_of<u64>}, {"select", select_<u64>}, {"shl", shl<u64>},
    {"field", field<u64>}, {"join", joined<u64>}, {"popc", popc<u64>}, {"length", length<u64>}, {"brev", brev<u64>},
    {"prmt", prmt<u64>}, {"lop3", lop3<u64>},
    INTEGERS("extend", move), {"extend.s8", move<s8>}, {"extend.u8", move<u8>},
    INTEGERS("shr", shr), INTEGERS("div", quotient), INTEGERS("rem", remainder_), INTEGERS("min", least),
    INTEGERS("max", most), INTEGERS("wide", wide), INTEGERS("high", high), INTEGERS("compare", compare),
    INTEGERS("to", to_integer), {"to.s8", to_integer<s8>}, {"to.u8", to_integer<u8>},
    {"single.s64", to_single<s64>}, {"single.u64", to_single<u64>}, {"double.s64", to_double<s64>}, {"double.u64", to_double<u64>},
    FLOATS("add", add), FLOATS("sub", sub), FLOATS("mul", mul), FLOATS("fma", fused), FLOATS("div", divide),
    FLOATS("sqrt", root), FLOATS("min", float_least), FLOATS("max", float_most), FLOATS("compare", compare),
    FLOATS("unit", unit), {"mov.f32.ftz", move<float, true>}, {"narrow_fma.f64", narrow_fused<double>},
    {"widen.f32", to_double<float>}, {"widen.f32.ftz", to_double<float, true>},
    {"narrow.f32", to_single<double>}, {"narrow.f32.ftz", to_single<double, true>},
    FORMATS("widen", widen), FORMATS("narrow", narrow),
    {"whole", whole<double>}, {"clamp", clamp<double>}, {"blur", blur<double>}, {"exp2", exp2_<double>},
    {"log2", log2_<double>}, {"sin", sin_<double>}, {"cos", cos_<double>}, {"tanh", tanh_<double>},
};
