// A `python` whose interpreter is in libpython, as in builds configured with --enable-shared.
#include <stdlib.h>

int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv) {
    setenv("PYTHONHOME", PREFIX, 1);
    return Py_BytesMain(argc, argv);
}
