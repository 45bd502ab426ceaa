// bcryptprimitives.dll, which Wine 8 lacks. Extensions written in Rust, such as the safetensors
// package that the tests compare with, get their random bytes from it.
#include <windows.h>
// It needs the types of windows.h.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T size) {
  return RtlGenRandom(bytes, (ULONG)size);
}
