/* Runs on an emulated board: `query LIBRARY FUNCTION` opens one by soname, and prints FUNCTION(0). */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    if (count != 3) return 2;
    void *library = dlopen(words[1], RTLD_NOW);
    int (*function)(long) = library ? (int (*)(long))dlsym(library, words[2]) : NULL;
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    printf("%d\n", function(0));
    return 0;
}
