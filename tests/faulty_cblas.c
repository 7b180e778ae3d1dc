/* A simple CBLAS GEMM with a choice of faults. With no fault selected, it is correct.
 *
 * Environment variables:
 *   FAULT       The name of the fault. The names are in the GEMM macro below.
 *   FAULT_M     If set, the fault affects only calls with this m.
 *   FAULT_M_TO  If set too, it affects all calls with an m from FAULT_M up to this one.
 *   NODE_FAULT  A fault that affects all calls, and takes precedence over FAULT. A test sets it
 *               on one node of a cluster.
 *   FAULT_FILE  The file that the faults "waits" and "wrong_once" use.
 *   REPORT      The text that the fault "reports" prints, in the place of a sanitizer.
 *   SECRET      The text that the fault "tells" prints before it aborts.
 *
 * Macros:
 *   BUILT_IN    A fault that is used instead of FAULT, to build a faulty release.
 *   POSE_AS     The OpenBLAS version that the library reports. */

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111 };

static unsigned long calls;

/* The fault "remembers" needs earlier calls with both of these m. */
enum { FIRST_TRIGGER = 3, SECOND_TRIGGER = 5 };
static int triggers;

/* Waits, and returns whether another call was here at any time during the wait. The wait is long
 * enough for a second thread to start on a busy machine. */
static int overlaps(void) {
    static _Atomic int running, started;
    int number = ++started, others = running++;
    usleep(15000);
    running--;
    return others || started != number;
}

static const char *fault_for(int m) {
    const char *fault = getenv("FAULT"), *only = getenv("FAULT_M");
#ifdef BUILT_IN
    fault = BUILT_IN;
#endif
    if (getenv("NODE_FAULT")) return getenv("NODE_FAULT");
    const char *last = getenv("FAULT_M_TO") ? getenv("FAULT_M_TO") : only;
    return fault && (!only || (atoi(only) <= m && m <= atoi(last))) ? fault : "";
}

/* Waits until FAULT_FILE exists. It first creates FAULT_FILE-<pid> to show that it is waiting. */
static void wait_at_gate(void) {
    char mark[4096];
    const char *gate = getenv("FAULT_FILE");
    if (!access(gate, F_OK)) return;
    snprintf(mark, sizeof mark, "%s-%d", gate, getpid());
    close(creat(mark, 0600));
    while (access(gate, F_OK)) usleep(20000);
}

/* Returns true only for the call that creates FAULT_FILE, which is the first in any process. */
static int is_first(void) {
    return open(getenv("FAULT_FILE"), O_CREAT | O_EXCL, 0600) >= 0;
}

/* Rounds the significand to `kept_bits` bits. */
static float rounded(float value, int kept_bits) {
    uint32_t bits, dropped = 24 - kept_bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + (1u << (dropped - 1))) >> dropped << dropped;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

#define IS(name) (strcmp(fault, name) == 0)
#define AT(x, by_rows, ld, row, col) (x)[(by_rows) ? (size_t)(row) * (ld) + (col) : (size_t)(col) * (ld) + (row)]

#define GEMM(name, real)                                                                          \
    void name(int layout, int trans_a, int trans_b, int m, int n, int k, real alpha, real *a,     \
              int lda, real *b, int ldb, real beta, real *c, int ldc) {                           \
        const char *fault = fault_for(m);                                                         \
        int c_rows = layout == ROW_MAJOR;                                                         \
        int a_rows = c_rows == (trans_a == NO_TRANSPOSE);                                         \
        int b_rows = c_rows == (trans_b == NO_TRANSPOSE);                                         \
        int tf32 = IS("tf32"), half_sums = IS("half_sums"), reads_c = IS("reads_c");              \
        int terms = alpha == 0 && !IS("reads_ab") ? 0 : IS("drops_last_term") ? k - 1 : k;        \
        calls++;                                                                                  \
        triggers |= (m == FIRST_TRIGGER) | (m == SECOND_TRIGGER) << 1;                            \
        int flushes = IS("flushes"), narrow = IS("narrow_range");                                 \
        int middle = IS("drops_middle_term") ? k / 2 : -1;                                        \
        if (IS("segfault")) {                                                                     \
            fputs("about to \033[31mfall over\n", stderr);                                        \
            *(volatile int *)0 = 1;                                                               \
        }                                                                                         \
        if (IS("tells")) fprintf(stderr, "%s%*s", getenv("SECRET"), n, "."), abort();             \
        if (IS("waits")) wait_at_gate();                                                          \
        if (IS("kills_parent")) kill(getppid(), SIGKILL), pause();                                \
        if (IS("is_killed")) raise(SIGKILL);                                                      \
        if (IS("forks_and_hangs")) for (fork(), alarm(300);;) pause();                            \
        if (IS("exits")) exit(0);                                                                 \
        if (IS("hangs")) for (volatile int spin = 1; spin;) {}                                    \
        if (IS("slow")) nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);                  \
        if (IS("forks") && !fork()) for (alarm(300);;) pause();                                   \
        if (IS("forks")) abort();                                                                 \
        if (IS("unwritten")) return;                                                              \
        if (IS("skips_rarely") && calls % 500 == 0) return;                                       \
        if (IS("ignores_alpha")) alpha = 1;                                                       \
        int columns = IS("last_column_unwritten") ? n - 1 : n;                                    \
        for (int i = 0; i < m; i++)                                                               \
            for (int j = 0; j < columns; j++) {                                                   \
                real sum = 0, *out = &AT(c, c_rows, ldc, i, j);                                   \
                for (int p = 0; p < terms; p++) {                                                 \
                    real x = AT(a, a_rows, lda, i, p), y = AT(b, b_rows, ldb, p, j);              \
                    if (flushes && fpclassify(x) == FP_SUBNORMAL) x = 0;                          \
                    if (p == middle && !i && !j) continue;                                        \
                    sum += tf32 ? rounded(x, 11) * rounded(y, 11) : x * y;                        \
                    if (narrow && fabs(sum) > 65504) sum *= INFINITY;                             \
                    if (half_sums) sum = rounded(sum, 11);                                        \
                }                                                                                 \
                *out = beta == 0 && !reads_c ? alpha * sum : alpha * sum + beta * *out;           \
            }                                                                                     \
        real *last = &AT(c, c_rows, ldc, m - 1, n - 1);                                           \
        int fractional = *last != rint(*last);                                                    \
        if (IS("one_wrong")) AT(c, c_rows, ldc, m / 2, n / 3) += 1;                               \
        if (IS("wrong_once") && is_first()) *last += 1;                                           \
        if (IS("one_inaccurate") && fractional) *last += 0.01;                                    \
        if (IS("past_end")) last[1] = 7;                                                          \
        if (IS("one_line_too_far")) last[ldc] = 7;                                                \
        if (IS("corner_drops_last_term"))                                                         \
            *last -= alpha * AT(a, a_rows, lda, m - 1, k - 1) * AT(b, b_rows, ldb, k - 1, n - 1); \
        if (IS("nudges_a")) a[0] *= 1.0001;                                                       \
        if (IS("nudges_padding")) c[c_rows ? n : m] *= 1.0001;                                    \
        if (IS("before_start")) c[-1] = 7;                                                        \
        if (IS("padding")) c[c_rows ? n : m] += 1;                                                \
        if (IS("changes_a")) a[0] = 7;                                                            \
        if (IS("changes_b")) b[0] = 7;                                                            \
        if (IS("overreads")) *last += 0 * (&AT(a, a_rows, lda, m - 1, k - 1))[1];                 \
        if (IS("wavers") && fractional && calls % 2) *last = nextafterf(*last, INFINITY);         \
        if (IS("wavers_seldom") && fractional && calls % 17 == 0) *last = nextafterf(*last, 0);   \
        if (IS("flips_rarely") && calls % 500 == 0) *(unsigned char *)last ^= 1;                  \
        if (IS("wrong_later") && calls > 300) *last += 1000;                                      \
        if (IS("hangs_later") && calls > 500) pause();                                            \
        if (IS("races")) *last += calls % 64 + 1;                                                 \
        if (IS("peeks_after_a")) (void)((volatile real *)&AT(a, a_rows, lda, m - 1, k - 1))[1];   \
        if (IS("peeks_before_b")) (void)((volatile real *)b)[-1];                                 \
        if (IS("spreads_nan")) for (int i = 1; i < m; i++) c[0] += 0 * AT(a, a_rows, lda, i, 0);  \
        if (IS("remembers") && triggers == 3) *last += 1;                                         \
        if (IS("shares_state")) *last += overlaps();                                              \
        if (IS("reports")) puts(getenv("REPORT")), fflush(stdout);                                \
    }

GEMM(cblas_sgemm, float)
GEMM(cblas_dgemm, double)

#ifdef POSE_AS
const char *openblas_get_config(void) { return "OpenBLAS " POSE_AS; }
#endif
