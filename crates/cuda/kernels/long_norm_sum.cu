// Stores the moments of each line within this block's run of rows. It follows long_norm.cu.

KERNEL {
  constexpr int SLOTS = COLUMNS * LINES;
  __shared__ Moments slots[LANES][SLOTS];
  const Share share;
  const Vec<V> origins = share.origins(args);
  Moments own[LINES] = {};
  _Pragma("unroll 4") for (int row = share.first_row; row < share.end_row; row += LANES) {
    const Vec<V> x = X::load<AXIS, V>(args, place_of(share.column, row));
    UNROLL for (int l = 0; l < V; l++) {
      const float distance = x.v[l] - origins.v[l];
      own[l % LINES].add({distance, distance * distance});
    }
  }
  UNROLL for (int l = 0; l < LINES; l++) {
    if (share.lane < LANES) slots[share.lane][share.column * LINES + l] = own[l];
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) {
    Moments total = {};
    _Pragma("unroll 8") for (int lane = 0; lane < LANES; lane++) total.add(slots[lane][slot]);
    slots[0][slot] = total;
  }
  __syncthreads();
  for (int line = threadIdx.x; line < GROUPS; line += THREADS) {
    Moments total = {};
    _Pragma("unroll 8") for (int member = 0; member < MEMBERS; member++) total.add(slots[0][line * MEMBERS + member]);
    ((Moments*)args.pointer[PARTIALS])[blockIdx.x * GROUPS + line] = total;
  }
}
