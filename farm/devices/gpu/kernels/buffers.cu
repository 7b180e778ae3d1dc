// Code for the kernels that go through a guarded buffer, 16 bytes at a time.

// Steps through the elements of a buffer. A thread's 16 bytes are usually consecutive elements of
// one line, which can be located without a division.
struct Walk {
    const Matrix& x;
    u64 position, index, left = 0;
    Index at;
    bool is_inside;

    __device__ Walk(const Matrix& x, u64 position) : x(x), position(position) { find(); }

    __device__ void find() {
        is_inside = locate(x, position, at);
        index = is_inside ? index_of(x, at) : position;
        if (is_inside && !x.mode_count)
            left = (x.row_major ? x.cols - at.col : x.rows - at.row) - 1;
    }

    // Returns whether this many real parts, starting here, are consecutive elements of one line.
    __device__ bool is_in_line(int count) const { return left >= count - 1 && x.parts == 1; }

    __device__ void advance() {
        position++;
        if (left) step_in_line();
        else find();
    }

    __device__ void step_in_line() {
        left--;
        at.col += x.row_major;
        at.row += !x.row_major;
        index += x.row_major ? 1 : x.cols;
    }
};
