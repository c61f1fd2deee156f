// The activation and its gradient in CUDA C. cuda.py prepends the types (Stored, Grad, and Real to
// compute in) and the constants. _table.py describes `rows`, and geometry.py the grid.

typedef unsigned long long Offset;

constexpr int ROW = EDGES + K + 1;
constexpr int LANES = STORE / sizeof(Stored);
// Neighbouring outputs that always share an input: gcd(K, LANES), as LANES is a power of two.
constexpr int GROUP = (K | LANES) & -(K | LANES);
constexpr int GROUPS = LANES / GROUP;

struct alignas(STORE) Vector { Stored lane[LANES]; };

// fmax ignores NaN, so the distance is 0 for NaN, as in the reference.
__device__ inline Real distance(Real z, Real left, Real right) {
  return fmax(fmax(left - z, z - right), Real(0));
}

__device__ inline Real value(Real z, Real left, Real right, Real high, Real eta, Real inverse) {
  const Real d = distance(z, left, right), peak = z != z ? z : Real(1);
  if (RAMP == CONTINUOUS) return d > 0 ? (d < eta ? (eta - d) * inverse : Real(0)) : peak;
  if (RAMP == ONE_HOT && z == right && z != high) return 0;
  return d <= eta ? peak - d : Real(0);
}

extern "C" __global__ void __launch_bounds__(THREADS) forward(
    const Stored* __restrict__ inputs, const Real* __restrict__ rows, Stored* __restrict__ out,
    Offset count) {
  const Offset first = (Offset(blockIdx.x) * THREADS + threadIdx.x) * LANES;
  const Offset stride = Offset(gridDim.x) * THREADS * LANES, total = count * K;

  Vector vectors[STEPS];
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const Offset input = (first + g * GROUP) / K;
    const Real* row = rows + input % ROWS * ROW;
    const Real* edges = row + EDGES + (first + g * GROUP) % K;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const Offset i = input + step * ((stride + K - 1) / K);
      const Real z = i < count ? Real(inputs[i]) : Real(0);
#pragma unroll
      for (int j = 0; j < GROUP; ++j)
        vectors[step].lane[g * GROUP + j] =
            Stored(value(z, edges[j], edges[j + 1], row[EDGES + K], row[ETA], row[INVERSE_ETA]));
    }
  }

#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const Offset at = first + step * stride;
    if (at + LANES <= total) {
      // The compiler would split a plain assignment to share code with the branch below.
      uint4 bits;
      memcpy(&bits, &vectors[step], STORE);
      __stwb(reinterpret_cast<uint4*>(out + at), bits);
    } else {
#pragma unroll
      for (int j = 0; j < LANES; ++j)
        if (at + j < total) out[at + j] = vectors[step].lane[j];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) backward(
    const Stored* __restrict__ inputs, const Grad* __restrict__ grad,
    const Real* __restrict__ rows, Stored* __restrict__ out, Offset count) {
  const Offset i = Offset(blockIdx.x) * THREADS + threadIdx.x;
  if (i >= count) return;
  const Real* row = rows + i % ROWS * ROW;
  const Real z = Real(inputs[i]), eta = row[ETA];
  const int first = int(fmin(fmax((z - row[ORIGIN]) * row[SCALE], Real(0)), Real(K - WIDTH)));

  Real sum = 0;
#pragma unroll 4
  for (int n = 0; n < WIDTH; ++n) {
    const int j = first + n;
    const Real left = row[EDGES + j], d = distance(z, left, row[EDGES + j + 1]);
    const bool sloped = d > 0 && (RAMP == CONTINUOUS ? d < eta : d <= eta);
    const Real incoming = sloped ? Real(grad[i * K + j]) : Real(0);
    const Real term = RAMP == CONTINUOUS ? incoming * row[INVERSE_ETA] : incoming;
    sum += z < left ? term : -term;
  }
  out[i] = Stored(sum);
}
