// Reading offset maps.

/** @import {Offsets} from "./types.js" */

/** @typedef {{topic: string, partition: string}} Partition */

/** @param {Offsets | null | undefined} offsets @returns {Partition[]} */
export const partitionsIn = (offsets) =>
  Object.entries(offsets ?? {}).flatMap(([topic, numbers]) =>
    Object.keys(numbers).map((partition) => ({ topic, partition })),
  );

/** @param {Offsets | null | undefined} offsets @param {Partition} at @returns {number | undefined} */
export const offsetIn = (offsets, { topic, partition }) => offsets?.[topic]?.[partition];

/** @param {{topic: string, partition: string | number}} at */
export const partitionName = ({ topic, partition }) => `${topic}:${partition}`;
