// Use a task folder as the documentation of Transformers.js says: `node client.mjs TASK FOLDER [DTYPE] < TEXTS.json`.
import {readFileSync} from 'node:fs';
import {resolve} from 'node:path';
import {env, pipeline} from '@huggingface/transformers';

const TOKENS = 8;
const [task, folder, dtype] = process.argv.slice(2);
const texts = JSON.parse(readFileSync(0, 'utf8'));
env.allowRemoteModels = false;
const client = await pipeline(task, resolve(folder), {dtype});
let result = [];
if (task === 'feature-extraction') {
  result = (await client(texts, {pooling: 'mean'})).tolist();
} else if (task === 'zero-shot-image-classification') {
  result = await client('photo.png', texts, {hypothesis_template: 'This is a photo of {}.'});
} else {
  for (const text of texts) {
    const tokens = await client.model.generate({...client.tokenizer(text), max_new_tokens: TOKENS});
    result.push(tokens.tolist()[0].slice(-TOKENS).map(Number));
  }
}
console.log(JSON.stringify(result));
