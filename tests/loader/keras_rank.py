"""One of two processes of a Keras distribution. It prints the batches of each of its passes."""

import json
import sys

import keras
import torch

from nvtab.loader.tensorflow import KerasSequenceLoader

STEPS = 14


def main(folder, address, rank):
    keras.distribution.initialize(address, 2, rank)
    seen = []

    def note(rows):
        seen.append(rows.int().ravel().tolist())
        return rows

    def taken():
        batches = seen[:]
        seen.clear()
        return batches

    # Made before the distribution is set, which the loaders must still follow.
    shuffled, in_order = (
        KerasSequenceLoader(folder, 16, ["half"], [], ["row"], shuffle=shuffle)
        for shuffle in (True, False)
    )
    distribution = keras.distribution.DataParallel()
    keras.distribution.set_distribution(distribution)
    shuffled[shuffled.num_batches - 1]  # as Keras peeks on JAX: at any index, before an epoch
    row = keras.Input((1,), name="row")
    noted = keras.layers.Lambda(note, output_shape=(1,))(row)
    model = keras.Model({"row": row}, keras.layers.Dense(1)(noted))
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.evaluate(in_order, verbose=0)  # builds the loss, with a batch of its own
    taken()

    passes = {}
    model.fit(shuffled, validation_data=in_order, epochs=2, verbose=0)
    batches = taken()
    for index, name in enumerate(["epoch 0", "validation 0", "epoch 1", "validation 1"]):
        passes[name] = batches[index * STEPS : (index + 1) * STEPS]
    # A fit that ends in mid-round must not put the processes out of step in the next.
    model.fit(shuffled, epochs=3, steps_per_epoch=7, verbose=0)
    passes["short epochs"] = taken()[:STEPS]
    model.fit(shuffled, epochs=3 * STEPS, steps_per_epoch=1, verbose=0)
    batches = taken()
    for index in range(3):
        passes[f"single steps {index}"] = batches[index * STEPS : (index + 1) * STEPS]
    model.predict(in_order, verbose=0)
    passes["predict"] = taken()

    given = KerasSequenceLoader(folder, 16, ["half"], [], ["row"], global_rank=rank, global_size=2)
    model.evaluate(given, verbose=0)
    passes["given ranks"] = taken()
    distribution.auto_shard_dataset = False
    model.evaluate(shuffled, verbose=0)
    passes["without Keras' sharding"] = taken()
    print(json.dumps(passes), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
