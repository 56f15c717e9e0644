// An op library for tests. TensorFlow's C API compiles in a second, and its C++ API in a minute.

#include <cstdint>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_INT32, nullptr, 0, sizeof(int32_t), status);
  *static_cast<int32_t*>(TF_TensorData(y)) = 3 * *static_cast<int32_t*>(TF_TensorData(x));
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

static void Shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* scalar = TF_ShapeInferenceContextScalar(context);
  TF_ShapeInferenceContextSetOutput(context, 0, scalar, status);
  TF_DeleteShapeHandle(scalar);
}

static bool Register() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("TimesThree");
  TF_OpDefinitionBuilderAddInput(op, "x: int32");
  TF_OpDefinitionBuilderAddOutput(op, "y: int32");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, Shape);
  TF_RegisterOpDefinition(op, status);
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("TimesThree", "CPU", nullptr, Compute, nullptr);
  TF_RegisterKernelBuilder("TimesThree", kernel, status);
  TF_DeleteStatus(status);
  return true;
}

static bool registered = Register();
