"""Convert a call as a user would, with a batch of any size, and run it in another runtime.

A runtime gives no gradients, and has every operation only for float32.
"""

from typing import Any

import numpy as np

from .libraries import Subject, TensorFlow, Torch, need


def in_onnx_runtime(content: bytes, z: np.ndarray) -> list[np.ndarray]:
    session = need("onnxruntime").InferenceSession(content)
    return session.run(None, {session.get_inputs()[0].name: z})


def in_tflite(content: bytes, z: np.ndarray) -> list[np.ndarray]:
    runtime = need("ai_edge_litert.interpreter").Interpreter(model_content=content)
    place = runtime.get_input_details()[0]["index"]
    runtime.resize_tensor_input(place, z.shape)
    runtime.allocate_tensors()
    runtime.set_tensor(place, z)
    runtime.invoke()
    return [runtime.get_tensor(x["index"]) for x in runtime.get_output_details()]


class _Converted(TensorFlow):
    dtypes = ("float32",)

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        tf, (z, *constants) = self.tf, inputs
        has_batch = z.ndim > 1 and all(x.ndim < 3 for x in constants)  # as an ensemble has not
        signature = [tf.TensorSpec((None, *z.shape[1:]) if has_batch else z.shape, z.dtype)]
        weights = [x.numpy() for x in constants]

        @tf.function(input_signature=signature, autograph=False)
        def function(z: Any) -> Any:
            return subject.function(z, *map(tf.constant, weights))

        outputs = list(map(tf.constant, self.convert_and_run(function, np.asarray(z))))
        return outputs if len(outputs) > 1 else outputs[0], []

    def convert_and_run(self, function: Any, z: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError


class Onnx(_Converted):
    """By tf2onnx, which is what Keras' ``export`` calls."""

    def convert_and_run(self, function: Any, z: np.ndarray) -> list[np.ndarray]:
        model, _ = need("tf2onnx").convert.from_function(function, function.input_signature)
        return in_onnx_runtime(model.SerializeToString(), z)


class TFLite(_Converted):
    def convert_and_run(self, function: Any, z: np.ndarray) -> list[np.ndarray]:
        concrete = [function.get_concrete_function()]
        converter = self.tf.lite.TFLiteConverter.from_concrete_functions(concrete, function)
        return in_tflite(converter.convert(), z)


class TorchOnnx(Torch):
    dtypes, views = ("float32",), ()

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        torch, (z,) = self.torch, inputs
        module, batch = subject.function, [{0: torch.export.Dim.AUTO}]
        program = torch.onnx.export(module, (z,), dynamic_shapes=batch, verbose=False)
        (out,) = in_onnx_runtime(program.model_proto.SerializeToString(), z.numpy())
        return torch.from_numpy(out), []
