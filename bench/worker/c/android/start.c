// The entry of a program for 64-bit Arm under Android's C library, for which zig has no start-up files.

int main(int count, char **words);

// Android's loader has run the constructors already, and this program has no destructors. The library reads the
// table for those, which is six words long in its newest releases.
static const void *const no_structors[6];

_Noreturn void __libc_init(void *stack, void (*unused)(void), int (*program)(int, char **), const void *structors);

__attribute__((used)) static void start_from(void *stack) { __libc_init(stack, 0, main, no_structors); }

__asm__(
    ".text\n"
    ".globl _start\n"
    "_start:\n"
    "  mov x29, #0\n"
    "  mov x30, #0\n"
    "  mov x0, sp\n"
    "  b start_from\n");
